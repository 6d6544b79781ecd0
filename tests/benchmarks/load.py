"""50 clinicians on a simulated pool of a million levels, during a refit and an import, and then ever faster.

Run `python -m tests.benchmarks.load [LEVELS]`. It starts its own PostgreSQL and Redis, and the deployment's processes.
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count

from tests.benchmarks.hospital import (
    Browser,
    begin_import,
    fill,
    hospital,
    level_form,
    percentiles,
    row,
    staffed,
    table,
)
from tests.services.production import EVERY
from tests.services.stack import wait_for

CLINICIANS, SITES, IMPORT = 50, 8, 200_000
# The seconds between one clinician's requests: first a brisk real pace, and then far beyond it.
PAUSES, SECONDS = (8, 2, 1, 0.5, 0.25), 30


class Clinician:
    def __init__(self, installation, user, seed):
        self.browser, self.rng, site = Browser(installation, user), random.Random(seed), user.held[0].site
        self.home = f"/clinic/{site.pk}/"
        self.patients = list(site.patients.order_by("id").values_list("code", "uuid")[200 * seed : 200 * seed + 200])
        self.requests = self.round()

    def round(self):
        """The list, a search, the advice, a what-if, a new level, and the advice again."""
        for number in count():
            code, uuid = self.patients[number % len(self.patients)]
            page = f"{self.home}patients/{uuid}/drugs/clozapine/"
            for url in (
                self.home,
                f"{self.home}patients/?q={code}",
                page,
                f"{page}what-if/?dose=300",
                f"{page}add/level/",
            ):
                yield lambda url=url: self.browser.get(url).status_code == 200
            form = level_form(datetime.now(UTC) - timedelta(minutes=1), self.rng.randrange(300, 700))
            yield lambda page=page, form=form: self.browser.submit(f"{page}add/level/", form).status_code == 302
            yield lambda page=page: self.browser.get(page).status_code == 200

    def work(self, pause, until):
        results = []
        while time.monotonic() + (rest := self.rng.expovariate(1 / pause)) < until:
            time.sleep(rest)
            began = time.perf_counter()
            results.append((next(self.requests)(), time.perf_counter() - began))
        return results


def measure(clinicians, pause, meanwhile, name, seconds=SECONDS):
    until = time.monotonic() + seconds
    with ThreadPoolExecutor(len(clinicians)) as threads:
        futures = [threads.submit(each.work, pause, until) for each in clinicians]
        meanwhile(until)
        results = [result for future in futures for result in future.result()]
    errors = sum(not worked for worked, _ in results)
    row(f"{pause:g} s", name, f"{len(results) / seconds:.0f}", *percentiles([took for _, took in results]), errors)
    return errors


def main(levels):
    with hospital() as installation:
        cast = staffed(SITES)
        fill(cast, levels)
        installation.start(*EVERY)
        curator, unfinished = Browser(installation, cast.curator), "SELECT 1 FROM jobs_job WHERE finished_at IS NULL"
        wait_for(lambda: installation.sql("SELECT 1 FROM jobs_job WHERE task = 'refit' AND state = 'done'"), 600)
        clinicians = [Clinician(installation, cast.clinicians[n % SITES], n) for n in range(CLINICIANS)]

        def keep_the_workers_busy(until):
            source = None
            for number in count():
                if time.monotonic() > until:
                    return
                curator.post("/curate/drugs/clozapine/refit/")
                if source is None or source.refresh_from_db() or source.state == "done":
                    source = begin_import(cast, IMPORT, f"L{number}-")
                time.sleep(1)

        table("Pause", "Meanwhile", "Requests a second", "Median", "95th percentile", "Errors")
        errors = measure(clinicians, PAUSES[0], keep_the_workers_busy, "Refits and imports, back to back", 3 * SECONDS)
        wait_for(lambda: not installation.sql(unfinished), seconds=600)
        errors += sum(measure(clinicians, pause, lambda until: None, "Nothing") for pause in PAUSES)
        print("\nJobs:", installation.sql("SELECT task, state, count(*) FROM jobs_job GROUP BY 1, 2 ORDER BY 1, 2"))
        assert errors == 0


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
