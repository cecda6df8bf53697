"""What is compared with what."""

from benchmarks.harness import Trial

STANDBY = {"minimum": 1, "ranks": 2, "standby": True}
KILL = 23
STORM = {"rounds": 100_000, "storm": (20, 300)}


def _peers(workload):
    names = ("regrow", "single", "bare", "dask", "ray_train", "xgboost_ray")
    return {name: Trial(name, workload) for name in names}


SUITES = {
    "standard": _peers("standard"),
    "flights": _peers("flights"),
    "wide": _peers("wide"),
    "short": _peers("short"),
    "kill": {
        "regrow": Trial("regrow", rounds=30, kill_after=KILL),
        "regrow, spare": Trial("regrow", rounds=30, kill_after=KILL, options={"spares": 1}),
        "regrow, standby": Trial("regrow", kill_after=KILL, options=STANDBY),
        "dask, retried": Trial("dask", rounds=30, kill_after=KILL, options={"retry": True}),
        "ray_train": Trial("ray_train", rounds=30, kill_after=KILL),
        "xgboost_ray": Trial("xgboost_ray", rounds=30, kill_after=KILL),
    },
    "elastic": {
        "fixed": Trial("regrow"),
        "elastic": Trial("regrow", options={"minimum": 1}),
        "elastic, kill, newcomer": Trial("regrow", kill_after=5, options={"minimum": 1}),
        "fixed, notice": Trial("regrow", options={"drain_after": 5}),
    },
    "late": {"standby, kill at 500": Trial("regrow", rounds=505, kill_after=500, options=STANDBY)},
    "storm": {
        "regrow, undisturbed": Trial("regrow", rounds=100_000, storm=(1000, 300)),
        "regrow, standby": Trial("regrow", options=STANDBY, **STORM),
        "dask, retried": Trial("dask", options={"retry": True}, **STORM),
    },
    "memory": {
        "standard": Trial("regrow", rounds=5),
        "large": Trial("regrow", "large"),
        "large, external, kill": Trial(
            "regrow", "large", kill_after=2, options={"external_memory": True, "memory": 2**29}
        ),
        "wide": Trial("regrow", "wide"),
        "sparse": Trial("regrow", "sparse"),
    },
}
