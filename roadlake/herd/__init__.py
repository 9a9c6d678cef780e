"""Hand data to others in the formats of herd: versions, manifests and downloads."""
