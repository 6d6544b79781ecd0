"""Fills an empty database with the demo, once."""

from datetime import datetime, timedelta
from pathlib import Path

import time_machine
from django.db import transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac

from farm.advice.alerts import refresh_alerts
from farm.curation import actions as curation
from farm.curation.refit import refit
from farm.demo import clozapine, published
from farm.demo.loading import load
from farm.demo.stories import tell_stories
from farm.drugs.actions import save_drug, set_schedule
from farm.drugs.library import install_entry
from farm.drugs.models import Drug, all_drugs
from farm.jobs.models import Job, State
from farm.jobs.running import Run
from farm.pool.models import live_version
from farm.records.models import Level, Patient
from farm.records.record import Record
from farm.sites.actions import create_site, set_agreement
from farm.sites.models import Membership, Role, Site, User

CLOZAPINE_PATIENTS = 250
ACTIVE = ("clozapine", "lithium", "phenobarbital", "quinidine", "vancomycin")


def seed() -> list[tuple[str, str, str]]:
    """Returns each role with its account's address and password, which follows from this installation's secret."""
    with transaction.atomic():
        if not User.objects.exists():
            _fill(timezone.now())
    accounts = [(role.label, _address(role), salted_hmac("demo", role).hexdigest()[:16]) for role in Role]
    for _, email, password in accounts:
        user = User.objects.get(email=email)
        if not user.check_password(password):
            user.set_password(password)
            user.save()
    return accounts


def _address(role: Role) -> str:
    return f"{role}@demo.example"


def _fill(now: datetime) -> None:
    with time_machine.travel(now - timedelta(days=381)):
        people = {role: User.objects.create(email=_address(role), name=f"Demo {role}") for role in Role}
        sites = _sites(people)
        curator, drugs = people[Role.CURATOR], _drugs(people[Role.CURATOR])
    _year_of_clozapine(curator, drugs["clozapine"], sites, now)
    load(list(published.quinidine(drugs["quinidine"], sites[:3], now)))
    _refit_and_publish(curator, drugs["quinidine"])
    load(list(published.phenobarbital(drugs["phenobarbital"], sites[:3], now)))
    tell_stories(people[Role.CLINICIAN], sites[0], drugs, now)


def _sites(people: dict[Role, User]) -> list[Site]:
    for role in (Role.OPERATOR, Role.CURATOR):
        Membership.objects.create(user=people[role], role=role)
    sites = [create_site(actor=people[Role.OPERATOR], name=f"Demo site {name}", time_zone="UTC") for name in "ABCDE"]
    Membership.objects.create(user=people[Role.CLINICIAN], role=Role.CLINICIAN, site=sites[0])
    Membership.objects.bulk_create(Membership(user=people[Role.MANAGER], role=Role.MANAGER, site=s) for s in sites)
    for site in sites:
        set_agreement(actor=people[Role.MANAGER], site=site, agreement="Demo agreement")
    return sites


def _drugs(curator: User) -> dict[str, Drug]:
    install_entry("quinidine", Path(__file__).parent)
    for drug in all_drugs().filter(slug__in=ACTIVE):
        curation.activate(actor=curator, drug=drug, seen=str(drug.revision_id))
        set_schedule(actor=curator, drug=drug, every=timedelta(minutes=1))
    use_reference_model(curator, all_drugs().get(slug="phenobarbital"))
    return {drug.slug: drug for drug in all_drugs()}


def use_reference_model(curator: User, drug: Drug) -> Drug:
    """The model that the published infants are usually fitted with. The worker's fit of it waits for the curator."""
    keys = drug.definition.model_dump(mode="json")
    keys["covariates"].append(published.APGAR)
    model_toml = (published.EXAMPLES / "phenobarbital.toml").read_text("utf-8")
    return save_drug(actor=curator, drug=drug, seen=str(drug.revision_id), keys=keys, model_toml=model_toml)


def _year_of_clozapine(curator: User, drug: Drug, sites: list[Site], now: datetime) -> None:
    entries = list(clozapine.simulate_year(drug, sites, now, CLOZAPINE_PATIENTS))
    for months in range(11, -1, -1):
        until = now - timedelta(days=30 * months)
        load([entry for entry in entries if entry.pk is None and entry.at <= until])
        with time_machine.travel(until):
            _refit_and_publish(curator, drug)
    new = {entry.pk for entry in entries if isinstance(entry, Level) and entry.at > now - timedelta(days=7)}
    for patient in Patient.objects.filter(site=sites[0]).select_related("site"):
        refresh_alerts(Record.of(patient), new)


def _refit_and_publish(curator: User, drug: Drug) -> None:
    """The worker's own job, done here since no worker runs yet."""
    refit(
        Run(Job.objects.create(task=curation.REFIT, subject=drug.pk, state=State.RUNNING, lease_until=timezone.now()))
    )
    last, live = drug.versions.latest("number"), live_version(drug)
    if last != live:
        curation.publish(actor=curator, version=last, instead_of=live.number if live else None, reason="For the demo.")
