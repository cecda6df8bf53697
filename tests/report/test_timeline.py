from regrow.report import timeline
from tests.report.story import Story, eventful


def costs(times):
    return [(i.kind, i.at, i.round, i.rounds_redone, i.seconds_stalled) for i in times.incidents]


def test_every_second_is_accounted_for():
    times = timeline.build(eventful().events)
    assert times.seconds == 44
    assert times.run.seconds() == {"waiting": 1, "loading": 3, "training": 30, "fault": 10}


def test_each_worker_has_a_lane():
    lanes = timeline.build(eventful().events).lanes
    assert [lane.worker for lane in lanes] == [0, 1, 2, 3]
    assert lanes[1].spans == [("loading", 1, 4), ("training", 4, 14), ("dead", 14, 44)]
    assert lanes[2].spans == [
        ("loading", 17, 19),
        ("training", 19, 29),
        ("waiting", 29, 34),
        ("training", 34, 44),
    ]


def test_a_stall_begins_when_the_worker_fell_silent_and_not_when_that_was_noticed():
    times = timeline.build(eventful().events)
    assert costs(times) == [("fault", 14, 10, 1, 5), ("fault", 29, 20, 1, 5)]
    assert times.lanes[0].died == 31


def test_a_fault_with_no_resume_has_no_cost_yet():
    times = timeline.build(Story().start().train(5).kill(0).note("interrupted", 7).events)
    assert costs(times) == [("fault", 9, 5, None, None)]
    assert times.run.seconds()["fault"] == 7


def test_a_stall_of_no_length_ends():
    fault = {"generation": 0, "round": 1, "ranks": [], "cause": "x", "planned": False}
    story = Story().start().train(1).note("halted", **fault, waiting_for="nothing")
    story.note("generation", generation=1, round=1, hosts=[0, 1])
    story.note("resumed", **fault, rounds_redone=0, seconds_stalled=0).train(5)
    assert timeline.build(story.events).run.seconds()["training"] == 6


def test_a_fault_during_a_move_is_one_incident():
    story = Story().start().train(5)
    move = {"generation": 0, "round": 5, "ranks": [], "cause": "a move", "planned": True}
    story.note("halted", **move, waiting_for="nothing")
    assert costs(timeline.build(story.kill(1).replace().events)) == [("fault", 9, 5, 1, 5)]


def test_the_time_between_drivers_is_left_out_even_if_their_clocks_disagree():
    story = Story().start().train(10)
    story.now -= 3600
    times = timeline.build(story.start(how="resumed", kept=7).train(3).finish().events)
    assert (times.drivers, times.seconds) == (2, 14 + 7)
    assert costs(times) == [("restart", 14, 7, 3, None)]


def test_a_restart_that_failed_before_it_trained_redid_nothing():
    story = Story().start().train(10).note("interrupted")
    story.note("started", rounds=100, workers=2, minimum=2, params={})
    story.note("failed", 1, error="RunDirError", message="Other data.")
    assert costs(timeline.build(story.events)) == [("restart", 14, 10, None, None)]


def test_a_driver_that_only_fetched_the_result_is_no_part_of_the_run():
    story = eventful().start(30, how="finished", kept=30).finish()
    assert timeline.build(story.events) == timeline.build(eventful().events)
