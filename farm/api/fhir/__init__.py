"""FHIR R4: takes a Bundle into the records, and says what it did not use."""
