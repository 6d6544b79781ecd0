from django.urls import path

from farm.operations import health

urlpatterns = [path("health/live", health.live), path("health/ready", health.ready), path("metrics", health.metrics)]
