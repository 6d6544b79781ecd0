"""Sites, their people and roles, the audit log, and notifications."""
