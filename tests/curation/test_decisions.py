"""Publishing, rejecting, rolling back and pinning."""

import threading

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection

from farm.curation import actions
from farm.engine.errors import Refusal
from farm.pool.models import Version, pin_of, waiting_versions
from tests.curation.farming import Farm, mails


def verdict(version):
    return (found := Version.objects.get(pk=version.pk).verdict) and found.kind


def test_a_rejected_version_waits_no_more_and_needs_overruling(farm, cast):
    first = farm.approved()
    held = farm.scale(1.5).refit()
    actions.reject(actor=cast.curator, version=held, reason="Too far")
    assert (waiting_versions(farm.drug), farm.live, verdict(held)) == ([], first, "rejected")
    with pytest.raises(Refusal, match="has rejected"):
        farm.publish(held)
    farm.publish(held, overrule=True)
    assert (farm.live, verdict(held)) == (held, None)
    with pytest.raises(Refusal, match="has decided"):
        actions.reject(actor=cast.curator, version=held, reason="Too late")


def test_a_rollback_withdraws_what_came_later_tells_the_sites_and_pins(farm, cast):
    first, second = farm.approved(), farm.add(1).refit()
    chart = cast.patient(SMOKER=0).arrives("clozapine", 100, 200).level(300, days=1)
    assert chart.recommendation().version == second
    third = farm.refit()
    farm.publish(first)
    assert [verdict(each) for each in (first, second, third)] == [None, "withdrawn", "withdrawn"]
    assert ["withdrawn" in " ".join(mails(each)) for each in (cast.clinician, cast.manager, cast.outsider)] == [1, 1, 0]
    assert "pinned" in farm.add(1).refit().held_because
    assert chart.recommendation().version == first
    actions.set_pin(**farm.asked, seen=first.number, pinned=False, reason="Mended")
    assert pin_of(farm.drug) is None
    assert farm.add(1).refit() == farm.live


def test_each_decision_needs_a_curator_and_a_reason(farm, cast):
    farm.approved()
    held, live = farm.scale(1.5).refit(), farm.live.number
    for action, given in (
        (actions.publish, {"version": held, "instead_of": live}),
        (actions.reject, {"version": held}),
        (actions.set_pin, {"drug": farm.drug, "seen": live, "pinned": True}),
    ):
        with pytest.raises(PermissionDenied):
            action(actor=cast.manager, reason="Why not", **given)
        with pytest.raises(ValidationError):
            action(actor=cast.curator, reason=" ", **given)
    assert waiting_versions(farm.drug) == [held]


@pytest.mark.django_db(transaction=True)
def test_of_two_curators_at_once_one_decides_and_the_other_is_told(cast):
    farm = Farm(cast).add(8)
    live, held = farm.approved(), farm.scale(2).refit()
    together, results = threading.Barrier(2), []

    def decide(action, **more):
        together.wait()
        try:
            results.append(action(actor=cast.curator, version=held, reason="Mine", **more))
        except Refusal as refusal:
            results.append(str(refusal)[:9])
        finally:
            connection.close()

    threads = [
        threading.Thread(target=decide, args=[actions.publish], kwargs={"instead_of": live.number}),
        threading.Thread(target=decide, args=[actions.reject]),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(results) == {None, "Meanwhile"}
    assert (farm.live == held) != (verdict(held) == "rejected")
