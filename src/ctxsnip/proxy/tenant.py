"""All that one tenant can reach. A proxy without tokens has a single tenant, who has the whole store."""

from collections.abc import Callable

from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.session.conversation import Setup
from ctxsnip.session.hub import Hub
from ctxsnip.session.shelf import Shelf
from ctxsnip.session.warnings import Warnings
from ctxsnip.store.base import Store


class Tenant:
    def __init__(
        self, name: str, config: ProxyConfig, store: Store, shelf: Shelf, on_warning: Callable[[str, str], None]
    ) -> None:
        self.name, self._config = name, config
        self.hub = Hub(store.scoped(name) if name else store, self._setup, shelf)
        self._warnings = Warnings(lambda text: on_warning(text, name))
        self.warn = self._warnings.warn

    @property
    def warnings(self) -> list[str]:
        return self._warnings.given

    def _setup(self, client: str) -> Setup:
        config = self._config
        return Setup(
            options=config.options,
            client=client or config.client,
            project=config.project,
            announces=True,
            only_declared=config.only_declared,
            warn=self.warn,
        )
