"""Speed profiles as Valhalla's predicted traffic."""
