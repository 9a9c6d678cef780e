"""Trips and stops: fixes and matches become spells, and spells are joined across days."""
