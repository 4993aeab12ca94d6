from tests.services import postgres_server, postgres_url  # noqa: F401
from tests.stores.conftest import empty_size, open_store  # noqa: F401
