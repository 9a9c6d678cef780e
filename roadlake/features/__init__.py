"""Vector features from files to Kafka, and from Kafka or the archive into PostGIS tables."""
