from tests.services import postgres_server, postgres_url  # noqa: F401
from tests.stores.conftest import open_store  # noqa: F401
