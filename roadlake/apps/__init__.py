"""Stream applications, declared as NGSI-LD entities."""
