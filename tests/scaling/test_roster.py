"""Admission and sizing, with no cluster and no clock."""

from collections import Counter
from dataclasses import replace

import pytest

from tutti_server.batcher.cost import Cost
from tutti_server.batcher.records import ModelInfo
from tutti_server.gateway.access.admission import FINALS_SHARE, SESSIONS_PER_PROCESS
from tutti_server.gateway.cluster.records import SILENT_S, Figures, ReplicaInfo, Report
from tutti_server.gateway.cluster.roster import LISTEN_FIRST_S, Roster
from tutti_server.gateway.settings import Settings

#: One worker carries 8.8 streams.
COST = Cost(0, 0, FINALS_SHARE / 8.8)


def roster_of(replicas, **settings):
    roster = Roster(Settings(**settings), now=0)
    roster.replicas = [
        ReplicaInfo(str(index), [ModelInfo("tones")], [COST], workers=1) for index in range(replicas)
    ]
    return roster


def report(gateway, sessions=0, asks=0, queued_s=0, slowdown=1.0, cpu=0.0, spare_slots=0.0):
    queue = {"final": {"length": 0, "cost_s": 0}, "bulk": {"length": int(queued_s > 0), "cost_s": queued_s}}
    status = {"state": "ready", "uptime_s": 0, "queue": queue, "batches": {"recent": []}}
    return Report(
        gateway,
        Counter(key=sessions),
        Counter(key=sessions),
        ["key"] * asks,
        Figures(status, {}, [], slowdown, cpu, spare_slots),
    )


def granted(view):
    return view.verdicts.count(None)


def test_the_limit_follows_the_replicas_and_their_measured_speed():
    assert [roster_of(count).take(report("a"), 0).limit for count in (1, 4, 100)] == [
        8,
        35,
        SESSIONS_PER_PROCESS,
    ]
    assert roster_of(4).take(report("a", slowdown=3), 0).limit == 17


def test_what_sessions_leave_of_their_slots_raises_the_limit_and_asks_for_no_replica():
    light, heavy = roster_of(1), roster_of(1)
    assert light.take(report("a", sessions=8, spare_slots=4), 0).limit == 12
    heavy.take(report("a", sessions=4), 0)
    assert light.replicas_wanted() == heavy.replicas_wanted()


def test_a_slot_granted_at_one_gateway_is_gone_at_the_others_until_that_one_falls_silent():
    roster = roster_of(1)
    assert granted(roster.take(report("a", sessions=2, asks=3), 0)) == 3
    assert granted(roster.take(report("b", asks=9), 1)) == 3
    assert granted(roster.take(report("b", sessions=3, asks=9), SILENT_S)) == 5


def test_a_full_gateway_sends_newcomers_to_one_with_room():
    roster = roster_of(100)
    roster.take(report("b"), 0)
    assert granted(roster.take(report("a", sessions=SESSIONS_PER_PROCESS - 1, asks=5), 0)) == 1
    assert granted(roster.take(report("b", asks=5), 0)) == 5


def test_one_of_several_keys_leaves_the_last_slots_of_the_deployment_to_the_others():
    roster = roster_of(1, max_sessions=10)
    roster.take(report("a", sessions=5), 0)
    view = roster.take(replace(report("b", asks=9), several_keys=True), 0)
    assert (granted(view), view.verdicts[-1][0]) == (4, "key_limit")


def test_a_replica_that_fails_on_any_audio_carries_no_one():
    roster = roster_of(2)
    roster.replicas[0] = replace(roster.replicas[0], failed=1)
    assert roster.take(report("a"), 0).limit == 8


def test_a_new_roster_names_no_replica_until_the_gateways_have_had_time_to_report():
    roster = roster_of(1)
    assert [len(roster.take(report("a"), now).replicas) for now in (7, 7.1, 7 + LISTEN_FIRST_S)] == [0, 0, 1]


@pytest.mark.parametrize(
    ("load", "wanted"),
    [({}, 0), ({"queued_s": 2}, 4), ({"sessions": 7}, 2.27), ({"cpu": 1}, 0)],
)
def test_replicas_are_wanted_for_the_queued_audio_and_the_sessions_of_every_gateway(load, wanted):
    roster = roster_of(1)
    for gateway in "ab":
        roster.take(report(gateway, **load), 0)
    assert roster.replicas_wanted() == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize(
    "load", [{"sessions": round(0.84 * SESSIONS_PER_PROCESS)}, {"sessions": 100, "cpu": 0.84}]
)
def test_gateways_are_wanted_for_sessions_or_for_cpu(load):
    assert roster_of(1).take(report("a", **load), 0).gateways_wanted == pytest.approx(1.2, abs=0.01)


def test_only_gateways_with_work_share_the_workers():
    roster = roster_of(1)
    roster.take(report("a", sessions=1), 0)
    roster.take(report("b", queued_s=5), 0)
    assert roster.take(report("c"), 0).sharers == 2
