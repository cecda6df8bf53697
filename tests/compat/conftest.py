from tests.sklearn.conftest import no_workers  # noqa: F401
