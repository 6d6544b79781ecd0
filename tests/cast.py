"""The fixed cast of the tests: two sites, one person for each role, and short ways to write a record."""

from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.test import Client
from django.utils import timezone

import farm.demo
from farm.advice.actions import consult, keep
from farm.curation import actions as curation
from farm.curation.refit import refit
from farm.demo import published
from farm.demo.loading import course_of, load, regimen_of
from farm.drugs.library import FOLDER, install_entry
from farm.engine.regimen import Regimen
from farm.jobs import running
from farm.portal.navigation import address
from farm.records import actions as records
from farm.records.models import Comedication, Covariate, Dose, Identity, Level, Patient
from farm.records.record import Record
from farm.records.writing import NeedsConfirmation
from farm.sites.models import Membership, Role, Site, User

PASSWORD = "a password for the tests"


def ago(days=0, hours=0):
    return timezone.now().replace(microsecond=0) - timedelta(days=days, hours=hours)


def person(name, *roles):
    user = User(email=f"{name}@example.org", name=name.replace("-", " ").capitalize())
    user.set_password(PASSWORD)
    user.save()
    Membership.objects.bulk_create(Membership(user=user, role=role, site=site) for role, site in roles)
    return user


def pooled_site(name, time_zone="UTC"):
    return Site.objects.create(name=name, time_zone=time_zone, agreement="Test agreement", agreed_at=timezone.now())


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


class Cast(SimpleNamespace):
    """`outsider` is a clinician and the manager of the other site."""

    def drug(self, name):
        drug = install_entry(name, Path(farm.demo.__file__).parent if name == "quinidine" else FOLDER)
        if not drug.is_active:
            curation.activate(actor=self.curator, drug=drug, seen=str(drug.revision_id))
        return drug

    def patient(self, code="P-1", label="A.B.", born=date(1985, 3, 4), sex="male", **covariates):
        identity = Identity(at=timezone.now(), code=code, label=label, birth_date=born, sex=sex)
        return Chart(self, records.add_patient(actor=self.clinician, site=self.site, identity=identity)).facts(
            **covariates
        )

    def quinidine_pool(self):
        drug = self.drug("quinidine")
        load(list(published.quinidine(drug, [self.site, self.other_site, pooled_site("West")], timezone.now())))
        return drug

    def refit(self, drug):
        """As a worker would, in this process."""
        job = curation.refit_now(actor=self.curator, drug=drug)
        running.run(job.pk, refit)
        job.refresh_from_db()
        return job


class Chart:
    """One patient's record, written through the real actions with every doubt confirmed."""

    def __init__(self, cast, patient):
        self.cast, self.patient, self.drug, self.daily_mg = cast, patient, None, None

    @property
    def record(self):
        return Record.of(Patient.objects.get(pk=self.patient.pk))

    def url(self, name, *more):
        return address(name, self.patient, *more)

    def add(self, *entries):
        write = {"actor": self.cast.clinician, "patient": self.patient, "entries": entries}
        try:
            records.add_entries(**write)
        except NeedsConfirmation as question:
            records.add_entries(**write, confirmed=question.token)
        return self

    def facts(self, days=0, **values):
        kinds = self.record.covariate_kinds
        entries = [Covariate(at=ago(days), column=k, value=float(v), unit=kinds[k].unit) for k, v in values.items()]
        return self.add(*entries) if entries else self

    def course(self, name, days=0, fresh=True, indication=None, hours=0):
        self.drug = self.cast.drug(name)
        course = course_of(self.drug, ago(days, hours), fresh=fresh)
        course.indication = indication or course.indication
        return self.add(course)

    def regimen(self, morning, night, days=0):
        amounts, times = zip(*[(mg, h) for mg, h in ((morning, 8.0), (night, 20.0)) if mg] or [(0, 0)], strict=True)
        pattern = Regimen(tuple(map(float, amounts)), times) if any(amounts) else Regimen((), ())
        self.daily_mg = pattern.daily_mg
        return self.add(regimen_of(self.drug, ago(days), pattern))

    def infusions(self, mg, every_h, over_h, hours):
        return self.add(regimen_of(self.drug, ago(hours=hours), Regimen((float(mg),), (0.0,), every_h, over_h)))

    def arrives(self, name, morning, night, days=60, **course):
        return self.course(name, days, fresh=False, **course).regimen(morning, night, days)

    def dose(self, status, days=0, hours=0, **fields):
        formulation = self.drug.definition.formulations[0].key
        return self.add(Dose(drug=self.drug, at=ago(days, hours), status=status, formulation=formulation, **fields))

    def level(self, value, days=0, hours=0, after_h=12, **fields):
        at, steady = ago(days, hours), self.daily_mg is not None
        fields = {"unit": self.drug.definition.levels.unit, "daily_mg": self.daily_mg} | fields
        last_dose_at = at - timedelta(hours=after_h) if steady else None
        self.last_level = Level(drug=self.drug, at=at, last_dose_at=last_dose_at, value=float(value), **fields)
        return self.add(self.last_level)

    def takes(self, name, days=0, until=None):
        return self.add(Comedication(at=ago(days), name=name, until=until))

    def consult(self):
        record = self.record
        return consult(actor=self.cast.clinician, record=record, drug=record.drugs[self.drug.pk])

    def advice(self):
        return self.consult().advice

    def recommendation(self):
        return keep(actor=self.cast.clinician, consultation=self.consult())


@pytest.fixture
def cast(db, request, settings):
    if "transactional_db" not in request.fixturenames:
        # On SQLite, the thread that renews a lease would wait for the test's own transaction.
        settings.JOB_LEASE = timedelta(hours=1)
    site, other_site = pooled_site("North"), pooled_site("South")
    return Cast(
        site=site,
        other_site=other_site,
        clinician=person("clinician", (Role.CLINICIAN, site)),
        manager=person("manager", (Role.MANAGER, site)),
        curator=person("curator", (Role.CURATOR, None)),
        operator=person("operator", (Role.OPERATOR, None)),
        outsider=person("outsider", (Role.CLINICIAN, other_site), (Role.MANAGER, other_site)),
    )
