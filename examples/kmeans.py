"""k-means on a gang: no trees, only XGBoost's allreduce."""

import numpy as np
from xgboost import collective

import regrow

CORNERS = np.array([[0, 0], [0, 9], [9, 0]])


def kmeans(steps):
    me = regrow.context()
    rng = np.random.default_rng(me.rank)
    points = CORNERS[rng.integers(3, size=50_000)] + rng.normal(size=(50_000, 2))
    done, centres = me.committed or (0, np.array([[1.0, 1], [2, 6], [6, 2]]))
    for step in range(done, steps):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        members = np.eye(len(centres))[nearest]
        sums = collective.allreduce(members.T @ points, collective.Op.SUM).reshape(centres.shape)
        counts = collective.allreduce(members.sum(axis=0), collective.Op.SUM)
        centres = sums / counts[:, None]
        me.commit((step + 1, centres))
    return centres


if __name__ == "__main__":
    print(regrow.gang.run(kmeans, 10, workers=2)[0].round(1))
