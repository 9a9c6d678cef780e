"""The routes that the map page calls. They can change between releases."""
