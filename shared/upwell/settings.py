"""Every setting and its default. Flags win over `UPWELL_*` variables, which win over the file."""

import tomllib
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    IPvAnyNetwork,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from upwell.config.mappings import Mapping, MappingName
from upwell.config.methods import MethodSettings
from upwell.errors import UpwellError
from upwell.schema.queries import Scenario

SETTINGS_FILE = "upwell.toml"

EVENT_WEIGHTS = {
    "view": 1.0,
    "click": 1.0,
    "read": 1.5,
    "watch": 1.5,
    "search": 0.5,
    "like": 3.0,
    "bookmark": 3.0,
    "comment": 2.0,
    "cart": 3.0,
    "share": 4.0,
    "buy": 5.0,
    "rate": 3.0,
    "dislike": -3.0,
    "return": 0.0,
    "impression": 0.0,
}
EVENT_ALIASES = {"purchase": "buy", "add_to_cart": "cart"}

PRIVATE_NETWORKS = [
    ip_network(network)
    for network in (
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"),
        *("100.64.0.0/10", "169.254.0.0/16"),  # where clouds put their pods and proxies
        *("::1/128", "fc00::/7", "fe80::/10"),
    )
]


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


_Commas = BeforeValidator(_split_commas)
_Keys = Annotated[list[Annotated[SecretStr, Field(min_length=1)]], NoDecode, _Commas]


class Section(BaseModel):
    """A table of the settings file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class KafkaSettings(Section):
    """How to reach the brokers securely. Naming a certificate file turns TLS on."""

    tls: bool = False
    ca_file: FilePath | None = None  # unset is the system's authorities
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    key_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if len({bool(self.sasl_mechanism), bool(self.username), bool(self.password)}) > 1:
            raise ValueError("give sasl_mechanism, username and password together")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        return self


class PageLimitSettings(Section):
    """What one address may add with a publishable key."""

    visitors_per_item: int = Field(default=5, ge=1, le=1000)  # whose acts count, in a day
    lists_per_day: int = Field(default=200, ge=1, le=1_000_000)  # that experiments count
    megabytes_per_hour: float = Field(default=10.0, ge=0.001, le=1000)


class AlsSettings(Section):
    factors: int = Field(default=64, ge=2, le=512)
    regularization: float = Field(default=40.0, gt=0)
    confidence: float = Field(default=3.0, gt=0)
    iterations: int = Field(default=10, ge=1)
    warm_iterations: int = Field(default=2, ge=1)


class Weighted(Section):
    """Signals' scores, each scaled to its weight, summed."""

    kind: Literal["weighted"]
    weights: dict[str, Annotated[float, Field(gt=0)]] = Field(min_length=1)

    def parts(self) -> list[str]:
        return list(self.weights)


class Rule(Section):
    use: str
    min_history: int = 0  # liked items
    max_history: int | None = None
    in_visit: bool | None = None
    sheep: bool | None = None  # collaborative signals fit the user badly


class Switching(Section):
    """The first rule that fits the user, and whose strategy knows something of their items."""

    kind: Literal["switching"]
    rules: list[Rule] = Field(min_length=1)

    def parts(self) -> list[str]:
        return [rule.use for rule in self.rules]


class Shelf(Section):
    use: str
    slots: int = Field(default=1, ge=1)


class Mixed(Section):
    """Each strategy in turn fills its slots, with no repeats, until the list is full."""

    kind: Literal["mixed"]
    shelves: list[Shelf] = Field(min_length=1)

    def parts(self) -> list[str]:
        return [shelf.use for shelf in self.shelves]


class MetaLevel(Section):
    """Each stage's best items join the taste that the next stage is asked about."""

    kind: Literal["meta-level"]
    stages: list[str] = Field(min_length=2)
    depth: int = Field(default=10, ge=1, le=50)

    def parts(self) -> list[str]:
        return self.stages


Hybrid = Annotated[Weighted | Switching | Mixed | MetaLevel, Field(discriminator="kind")]
HYBRIDS: dict[str, Hybrid] = {
    "weighted": Weighted(kind="weighted", weights={"cooccurrence": 40, "als": 30, "trending": 30}),
    "switching": Switching(
        kind="switching",
        rules=[
            Rule(use="als", min_history=5),
            Rule(use="cooccurrence", min_history=1),
            Rule(use="content", min_history=1),
        ],
    ),
    "mixed": Mixed(
        kind="mixed",
        shelves=[Shelf(use="cooccurrence", slots=2), Shelf(use="als"), Shelf(use="trending")],
    ),
    "meta-level": MetaLevel(kind="meta-level", stages=["content", "als"]),
    "sheep": Switching(kind="switching", rules=[Rule(use="content", sheep=True), Rule(use="auto")]),
}


class Variant(Section):
    """Its other keys are options, as in a scenario."""

    weight: float = Field(default=1.0, gt=0, le=1e6)
    options: Scenario

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        own = {name: given[name] for name in given.keys() & {"weight"}}
        return own | {"options": {name: given[name] for name in given.keys() - own}}


class Experiment(Section):
    scenario: str | None = None  # the placement that it runs in; unset is lists that name none
    variants: dict[str, Variant] = Field(min_length=2)  # the first is the control


SCENARIOS = {
    "bought-together": Scenario(strategy="bought-together"),
    "alternatives": Scenario(strategy="alternatives"),
    "again": Scenario(strategy="again", leave_out="nothing"),
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="UPWELL_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        toml_file=SETTINGS_FILE,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
    )

    redis_url: SecretStr | None = None
    kafka_bootstrap_servers: Annotated[list[str], NoDecode, _Commas] = []
    kafka_partitions: int = Field(default=6, ge=1, le=4096)
    kafka: KafkaSettings = KafkaSettings()
    namespace: str = Field(default="upwell", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    data_dir: Path = Path("upwell-data")

    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=1, le=65535)
    processes: int = Field(default=1, ge=1, le=256)
    shared_dir: Path | None = None
    probe_port: int = Field(default=0, ge=0, le=65535)  # 0 is none
    read_keys: _Keys = []
    write_keys: _Keys = []
    publishable_keys: _Keys = []
    publishable_fields: Annotated[list[str], NoDecode, _Commas] = [
        *("item_id", "title", "description", "categories", "tags", "url", "image_url"),
        *("published_at", "price", "brand"),
    ]
    cors_origins: Annotated[list[str], NoDecode, _Commas] = []
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode, _Commas] = PRIVATE_NETWORKS
    page_limits: PageLimitSettings = PageLimitSettings()
    keep_alive_seconds: int = Field(default=620, ge=1)  # Google's load balancers reuse for 600
    wait_seconds: float = Field(default=10.0, gt=0)
    deadline_seconds: float = Field(default=0.25, gt=0)
    require_catalogue: bool = False

    event_weights: dict[str, Annotated[float, Field(ge=-1000, le=1000)]] = EVENT_WEIGHTS
    event_aliases: dict[str, str] = EVENT_ALIASES
    rating_scale: Annotated[tuple[float, float] | None, NoDecode, _Commas] = None
    mappings: dict[MappingName, Mapping] = {}
    events_per_user: int = Field(default=10_000, ge=10, le=1_000_000)

    idle_days: float = Field(default=90.0, gt=0, le=36_500)
    guard_bots: bool = True

    refresh_seconds: float = Field(default=300.0, gt=0)
    training_events: int = Field(default=20_000_000, ge=1000)
    als: AlsSettings = AlsSettings()
    methods: MethodSettings = MethodSettings()

    strategy: str = "auto"
    strategies: Annotated[list[str], NoDecode, _Commas] = []  # methods to enable, or "all"
    hybrids: dict[str, Hybrid] = HYBRIDS
    scenarios: dict[str, Scenario] = SCENARIOS
    experiments: dict[str, Experiment] = {}
    explore: float = Field(default=0.05, ge=0, le=0.5)
    learn_switch: bool = True
    switch_events: int = Field(default=2_000_000, ge=1000)
    switch_examples: int = Field(default=20_000, ge=1000)

    @field_validator("hybrids")
    @classmethod
    def _add_built_in_hybrids(cls, hybrids: dict[str, Hybrid]) -> dict[str, Hybrid]:
        return HYBRIDS | hybrids

    @field_validator("scenarios")
    @classmethod
    def _add_built_in_scenarios(cls, scenarios: dict[str, Scenario]) -> dict[str, Scenario]:
        return SCENARIOS | scenarios

    @field_validator("event_weights")
    @classmethod
    def _add_built_in_types(cls, weights: dict[str, float]) -> dict[str, float]:
        weights = EVENT_WEIGHTS | {name.lower(): weight for name, weight in weights.items()}
        if weights["return"] or weights["impression"]:
            raise ValueError("return and impression take no weight")
        if weights["dislike"] > 0 or weights["rate"] < 0 or weights["buy"] < 0:
            raise ValueError("dislike cannot weigh above 0, nor rate or buy below 0")
        return weights

    @field_validator("event_aliases")
    @classmethod
    def _add_built_in_aliases(cls, aliases: dict[str, str]) -> dict[str, str]:
        return EVENT_ALIASES | {alias.lower(): name.lower() for alias, name in aliases.items()}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for alias, name in self.event_aliases.items():
            if name not in self.event_weights:
                raise ValueError(f"event_aliases: {alias!r} names the unknown type {name!r}")
            if alias in self.event_weights and name not in (alias, EVENT_ALIASES.get(alias)):
                raise ValueError(f"event_aliases: {alias!r} is a type, so it cannot mean another")
        for name, mapping in self.mappings.items():
            mapping.check_against(name, {*self.event_weights, *self.event_aliases}, self.namespace)
        placements = [experiment.scenario for experiment in self.experiments.values()]
        if unknown := set(placements) - {None, *self.scenarios}:
            raise ValueError(f"experiments: there is no scenario {unknown.pop()!r}")
        if len(set(placements)) < len(placements):
            raise ValueError("experiments: a scenario can run only one at a time")
        if self.rating_scale and self.rating_scale[0] >= self.rating_scale[1]:
            raise ValueError("rating_scale: give the lowest rating, then the highest")
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)


def load_settings(**flags: Any) -> Settings:
    """The settings in force. A flag that is None was not given."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        # The input is left out of the message: it may be a secret.
        problems = [
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".lstrip(": ")
            for problem in error.errors()
        ]
        raise UpwellError(
            "Bad settings. " + "; ".join(problems).replace("Value error, ", "")
        ) from None
    except OSError as error:
        raise UpwellError(f"Cannot read {SETTINGS_FILE}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UpwellError(f"{SETTINGS_FILE} is not valid TOML: {error}") from None
    except SettingsError as error:
        raise UpwellError(f"Bad settings: {error}; a table is written as JSON") from None
