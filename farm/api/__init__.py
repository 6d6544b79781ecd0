"""REST, FHIR and CDS Hooks. Like the pages, they only call actions."""
