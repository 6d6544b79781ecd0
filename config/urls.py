from django.urls import include, path

urlpatterns = [path("", include("farm.portal.urls"))]
