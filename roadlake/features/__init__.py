"""Vector features from Kafka into PostGIS tables."""
