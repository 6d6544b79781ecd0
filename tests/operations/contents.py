"""Every table, and the advice for every patient on a course. Run as a module, it prints them as JSON."""

import json
import os

import django


def contents():
    from django.apps import apps

    from farm.advice.actions import consult
    from farm.records.models import Course
    from farm.records.record import Record
    from farm.sites.models import Membership

    def text(value):
        return bytes(value).hex() if isinstance(value, bytes | memoryview) else str(value)

    kept = [model for model in apps.get_models() if model._meta.app_label not in ("auth", "contenttypes", "sessions")]
    found = {model._meta.label: list(model._base_manager.order_by("pk").values()) for model in kept} | {"advice": []}
    for course in Course.objects.filter(until=None, retired_at=None).order_by("id"):
        clinician = Membership.objects.filter(site=course.patient.site, role="clinician").earliest("id").user
        advice = consult(actor=clinician, record=Record.of(course.patient), drug=course.drug).advice
        chances = advice.choice.chances
        found["advice"].append([advice.headline, advice.regimen, chances and round(chances.within, 4)])
    return json.loads(json.dumps(found, default=text))


if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    django.setup()
    print(json.dumps(contents()))
