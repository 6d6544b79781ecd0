"""The statistics, as plain functions over frozen values. Free of Django and Celery."""
