"""The throughput of bootstraps, variants and refits with one worker process and with two, on PostgreSQL and Redis.

python -m tests.benchmarks.workers [--patients 2000] [--variants 40000] [--replicates 200] [--drugs 6]

The pools are simulated. Each worker has one thread, so that a process stands for a machine with one core.
"""

import argparse
import io
import os
import time
from pathlib import Path

import django
import numpy as np

from tests.services.production import Installation

ONE_THREAD = dict.fromkeys(("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
WORKER = "celery --app config.celery worker --queues studies,refits,imports --pool solo --hostname {}@%h"


class Network:
    """Five sites, and copies of the olanzapine entry that share their patients. Django must be set up."""

    def __init__(self, options):
        from farm.curation.actions import activate
        from farm.demo import planted
        from farm.drugs.actions import save_drug
        from farm.drugs.models import all_drugs
        from farm.records.models import Course, Level, Regimen
        from farm.sites.models import Role
        from tests.cast import person, pooled_site

        self.options, self.sites = options, [pooled_site(f"Simulated site {name}") for name in "ABCDE"]
        self.curator = person("curator", (Role.CURATOR, None))
        self.manager = person("manager", *((Role.MANAGER, site) for site in self.sites))
        self.drugs = [first := all_drugs().get(slug="olanzapine")]
        planted.simulate_pool(first, self.sites, self.manager, options.patients)
        for number in range(1, options.drugs):
            keys = first.definition.model_dump(mode="json") | {"name": f"Simulated drug {number}", "codes": {}}
            drug = save_drug(actor=self.curator, drug=None, seen="", keys=keys, model_toml=first.revision.model_toml)
            for kind in (Course, Regimen, Level):
                rows = kind.objects.filter(drug=first).values()
                kind.objects.bulk_create((kind(**row | {"id": None, "drug_id": drug.pk}) for row in rows), 2000)
            self.drugs.append(drug)
        for drug in self.drugs:
            activate(actor=self.curator, drug=drug, seen=str(drug.revision_id))
        self.drugs = list(all_drugs().filter(pk__in=[drug.pk for drug in self.drugs]).order_by("id"))

    def upload(self):
        from farm.research import genotypes
        from farm.research.models import Calls

        Calls.objects.all().delete()
        rng, count = np.random.default_rng(0), self.options.variants
        frequencies, header = rng.uniform(0.05, 0.5, count), ",".join(["code", *(f"rs{n}" for n in range(count))])
        for site in self.sites:
            lines = [header.encode()]
            for code in site.patients.values_list("code", flat=True):
                cells = np.full(2 * count, ord(","), np.uint8)
                cells[1::2] = ord("0") + rng.binomial(2, frequencies)
                lines.append(code.encode() + cells.tobytes())
            content = b"\n".join(lines)
            file = {"name": "calls.csv", "file": io.BytesIO(content), "size": len(content)}
            genotypes.upload(actor=self.manager, site=site, rows="", attested=True, **file)

    def study(self, kind, **options):
        from farm.research import studies

        studies.start(actor=self.curator, drug=self.drugs[0], kind=kind, options=options)

    def refit(self):
        """Another patient leaves the pool first, so that no refit is skipped."""
        from farm.curation.actions import refit_now

        patients = self.sites[0].patients
        patients.filter(pk=patients.filter(in_pool=True, code__gte="OLZ").earliest("id").pk).update(in_pool=False)
        for drug in self.drugs:
            refit_now(actor=self.curator, drug=drug)


def seconds_for(start):
    """From the commit of the first job to the end of the last. Every job must succeed."""
    from django.db import transaction

    from farm.jobs.models import UNFINISHED, Job

    before = Job.objects.order_by("id").values_list("id", flat=True).last() or 0
    with transaction.atomic():
        start()
        began = time.perf_counter()
    jobs = Job.objects.filter(pk__gt=before)
    while jobs.filter(state__in=UNFINISHED).exists():
        assert time.perf_counter() - began < 1800, "no worker finished it"
        time.sleep(0.05)
    assert not (spoilt := list(jobs.exclude(state="done").values_list("task", "message"))), spoilt
    return time.perf_counter() - began


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def measure(installation, options):
    network = Network(options)
    installation.sql("ANALYZE")
    work = {
        "Upload, variants a second": (options.variants, network.upload),
        "Screen, variants a second": (options.variants, lambda: network.study("variants")),
        "Bootstrap, replicates a second": (
            options.replicates,
            lambda: network.study("bootstrap", replicates=options.replicates),
        ),
        "Refits, drugs a second": (options.drugs, network.refit),
    }
    seconds = {name: [] for name in work}
    for number, worker in enumerate(("first", "second"), 1):
        installation.spawn(worker, WORKER.format(worker), ONE_THREAD)
        while installation.sql("SELECT count(*) FROM jobs_pulse")[0][0] < number:
            time.sleep(0.2)
        # So that each worker has loaded its kernels, and each drug has a fit to start from.
        seconds_for(lambda: [network.refit(), *(network.study("variants") for _ in range(2))])
        for name, (_, start) in work.items():
            seconds[name].append(seconds_for(start))
    print(f"{options.patients:,} patients, {options.variants:,} variants; load {os.getloadavg()[0]:.1f}")
    print("| Work | One worker | Two workers | Speed-up |\n|---|---|---|---|")
    for name, (one, two) in seconds.items():
        rates = " | ".join(f"{work[name][0] / each:,.1f} ({each:.1f} s)" for each in (one, two))
        print(f"| {name} | {rates} | {one / two:.2f} |")
    packed = installation.sql("SELECT sum(length(packed)), sum(called) FROM research_calls")[0]
    print(f"Stored: {8 * packed[0] / packed[1]:.2f} bits a call.")
    print(f"Peak memory of a worker: {max(peak_megabytes(installation.processes[w]) for w in ('first', 'second'))} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"patients": 2000, "variants": 40_000, "replicates": 200, "drugs": 6}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with Installation() as installation:
        installation.run("dosefarm migrate")
        os.environ.update(installation.env, DJANGO_SETTINGS_MODULE="config.settings")
        django.setup()
        measure(installation, options)


if __name__ == "__main__":
    main()
