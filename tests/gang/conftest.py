import pytest


@pytest.fixture(autouse=True)
def _on_the_shared_ray(ray_cluster):
    pass
