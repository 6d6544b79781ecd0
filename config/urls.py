from django.urls import include, path

urlpatterns = [
    path("", include("farm.portal.urls")),
    path("", include("farm.api.urls")),
    path("", include("farm.operations.urls")),
]
