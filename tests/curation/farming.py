"""A simulated clozapine pool of three sites, to which a test adds patients and does harm."""

from datetime import timedelta
from itertools import count

import numpy as np
import pytest
from django.db.models import F
from django.utils import timezone

from farm.curation import actions
from farm.demo import clozapine
from farm.demo.loading import load
from farm.demo.year import work_off_jobs
from farm.drugs.actions import save_drug
from farm.drugs.models import all_drugs
from farm.pool.models import live_version
from farm.records.models import Level
from farm.sites.models import Notification
from tests.cast import pooled_site


class Farm:
    def __init__(self, cast):
        self.cast, self.rng, self.count = cast, np.random.default_rng(3), 0
        self.sites, self.slug = [cast.site, cast.other_site, pooled_site("West")], cast.drug("clozapine").slug

    @property
    def drug(self):
        return all_drugs().get(slug=self.slug)

    @property
    def live(self):
        return live_version(self.drug)

    @property
    def asked(self):
        return {"actor": self.cast.curator, "drug": self.drug}

    def add(self, each, sites=None, effect=0.0):
        """So many patients at each site, with a few levels each, and no other medicine."""
        end, drug, entries = (timezone.now() - timedelta(days=1)).replace(hour=15), self.drug, []
        for site in sites or self.sites:
            for _ in range(each):
                self.count += 1
                start = (end - timedelta(days=int(self.rng.integers(60, 150)))).replace(hour=8, microsecond=0)
                drawn = (clozapine.draw_person(effect, start, end, self.rng) for _ in count())
                person = next(each for each in drawn if not each.taking)
                entries += clozapine.record_of(person, drug, site, f"SIM-{self.count}", self.rng)
        load(entries)
        return self

    def scale(self, factor, **chosen):
        Level.objects.filter(**chosen).update(value=F("value") * factor)
        return self

    def refit(self):
        """The newest version, after a refit that did not fail."""
        self.job = self.cast.refit(self.drug)
        assert self.job.state != "failed", self.job.message
        return self.drug.versions.latest("number")

    def publish(self, version, **more):
        actions.publish(actor=self.cast.curator, version=version, instead_of=self.live.number, reason="Seen", **more)
        return version

    def approved(self):
        """A refit that a person has made live."""
        version = self.refit()
        if version == self.live:
            for pinned in (True, False):
                actions.set_pin(**self.asked, seen=version.number, pinned=pinned, reason="Seen")
            return version
        return self.publish(version)

    def rewrite(self, model_toml):
        keys = self.drug.definition.model_dump(mode="json")
        save_drug(**self.asked, seen=str(self.drug.revision_id), keys=keys, model_toml=model_toml)

    def work(self):
        work_off_jobs()


def mails(user):
    return [f"{each.subject}: {each.body}" for each in Notification.objects.filter(recipient=user).order_by("id")]


def checks(version):
    return {each["name"]: each["passed"] for each in version.report["checks"]}


@pytest.fixture
def farm(cast):
    return Farm(cast).add(25)
