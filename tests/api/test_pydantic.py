"""pydantic models arrive equal, down to which fields are set, or are refused at the enqueue."""

import dataclasses
import enum
import itertools
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr

import fusee
from fusee.admin.listings import jobs as listing
from fusee.testing import Sandbox

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC)
TICKETS = itertools.count()
TENANT = ["north"]


class Profile(BaseModel):
    city: str | None = None
    phone: str | None = None
    age: int = 0


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


class Twin(Profile):
    pass


class Strict(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", ser_json_bytes="hex", val_json_bytes="hex"
    )
    at: datetime
    pair: tuple[int, Decimal]
    raw: bytes

    @pydantic.computed_field
    def year(self) -> int:
        return self.at.year


class Aliased(BaseModel):
    out: int = Field(default=0, serialization_alias="outId")
    into: int = Field(validation_alias="inId")
    both: int = Field(alias="bothId")
    deep: int = Field(validation_alias=pydantic.AliasPath("a", 0))


class Made(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    tenant: str = Field(default_factory=lambda: TENANT[0])
    tags: list[str] = []
    profiles: dict[str, Profile] = {}


class Login(BaseModel):
    user: str
    pin: SecretStr = Field(alias="PIN")
    spares: list[pydantic.Secret[int]] = []


class OneOf(BaseModel):
    email: str | None = None
    phone: str = None  # Many models have such a default, which is no valid value.

    @pydantic.model_validator(mode="after")
    def only_one(self):
        assert len(self.model_fields_set) == 1
        return self


class Open(BaseModel, extra="allow"):
    children: list["Open"] = []


@dataclasses.dataclass
class Parcel:
    to: Profile
    sent: date


@pydantic.dataclasses.dataclass
class Box:
    size: pydantic.PositiveInt


def tagged():
    made = Made(profiles={"ada": Profile(age=3)})
    made.tags.append("changed, though it counts as unset")
    return made


ARRIVING = [
    (Profile, Profile(city="Oslo")),
    (Profile | None, Profile(phone=None)),
    (Cat | Dog, Dog(name="Rex")),
    (Annotated[Cat | Dog, Field(discriminator="kind")], Dog(name="Rex")),
    (list[Cat | Dog], [Dog(name="Rex"), Cat(name="Tom")]),
    (Profile | Twin, Twin(city="Oslo")),
    (Strict, Strict(at=NOON, pair=(1, Decimal("1.10")), raw=b"\xff")),
    (Aliased, Aliased(out=1, inId=2, bothId=3, a=[4])),
    (Made, tagged()),
    (Login, Login(user="ada", PIN="pin-7731", spares=[55501])),
    (SecretStr, SecretStr("pin-7731")),
    (OneOf, OneOf(email="a@b")),
    (Open, Open(children=[Open(colour="red")])),
    (Parcel, Parcel(Profile(age=0), date(2027, 3, 1))),
    (Box, Box(3)),
    (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a")),
    (pydantic.RootModel[list[int]], pydantic.RootModel[list[int]]([1])),
]


def fields_set(value):
    """Which fields are set, in every model that a value holds."""
    if isinstance(value, BaseModel):
        return type(value), value.model_fields_set, fields_set(vars(value))
    if dataclasses.is_dataclass(value):
        return type(value), fields_set(vars(value))
    if isinstance(value, dict):
        value = list(value.values())
    return list(map(fields_set, value)) if isinstance(value, list | tuple) else None


def echo_task(app, annotation, got):
    def echo(value, number=0):
        got.append(value)
        return value

    echo.__annotations__ = {"value": annotation, "number": int, "return": annotation}
    return app.task(name=f"echo{next(TICKETS)}")(echo)


@pytest.mark.parametrize(("annotation", "value"), ARRIVING, ids=lambda one: type(one).__name__)
def test_a_model_arrives_equal_as_an_argument_and_as_a_result(lite, annotation, value):
    got = []
    echo = echo_task(lite, annotation, got)
    jobs = [echo.enqueue(value, number=1), *echo.enqueue_many([{"value": value}] * 3)]
    TENANT.insert(0, "south")  # A worker's factory may give another value than the producer's.
    try:
        lite.drain()
        got += [job.result() for job in jobs]
    finally:
        del TENANT[0]
    assert got == [value] * 8
    assert fields_set(got) == fields_set([value] * 8)


def test_a_step_and_a_child_give_the_same_model_in_every_replay(lite):
    made, seen = tagged(), []
    child = echo_task(lite, Cat | Dog, [])

    def load() -> Made:
        return made

    def log_in() -> Login:
        return Login(user="ada", PIN="pin-7731")

    @lite.task
    def durable():
        job = fusee.current()
        seen.extend([job.step("load", load), job.step("log in", log_in)])
        seen.append(job.run("child", child.step(Dog(name="Rex"))))

    job = durable.enqueue()
    lite.drain()
    expected = [made, log_in(), made, log_in(), Dog(name="Rex")]
    assert seen == expected and fields_set(seen) == fields_set(expected)
    assert "pin-7731" not in str(listing.get(lite.store, job.id))


def test_a_reader_without_the_model_gets_a_result_s_plain_json(lite):
    job = echo_task(lite, Profile, []).enqueue(Profile(city="Oslo"))
    lite.drain()
    plain = {"city": "Oslo", "phone": None, "age": 0}
    assert listing.get(lite.store, job.id)["result"] == plain
    assert fusee.App(lite.store.address).job(job.id).result() == plain


def test_a_batch_takes_and_gives_models(lite):
    @lite.batch(size=2, wait="1h")
    def greet(logins: list[Login]) -> list[Made]:
        return [Made(tags=[login.pin.get_secret_value()[:1]]) for login in logins]

    jobs = [greet.enqueue(Login(user="ada", PIN=pin)) for pin in ("a-7731", "b-7731")]
    lite.drain()
    results = [job.result(0) for job in jobs]
    assert [(one.tags, one.model_fields_set) for one in results] == [
        (["a"], {"tags"}),
        (["b"], {"tags"}),
    ]
    assert "-7731" not in str(listing.listed(lite.store, listing.Filter()))


class Hidden(BaseModel):
    shown: int = 0
    hidden: int = Field(default=0, exclude=True)
    _private: int = 0


class Doubling(BaseModel):
    n: Annotated[int, pydantic.AfterValidator(lambda n: n * 2)]


class Loose(BaseModel):
    anything: Any


def with_private():
    model = Hidden()
    model._private = 1
    return model


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (Hidden, Hidden(hidden=1), "turns 1 .* into 0 .* excluded field"),
        (Hidden, with_private(), "turns 1 .* into 0 .* private attribute"),
        (Doubling, Doubling(n=1), "turns 2 .* into 4 .* validator"),
        (Loose, Loose(anything=NOON), "datetime.* into .*str"),
        (Loose, Loose(anything=object()), "cannot be stored as JSON"),
        (Profile, Twin(), "Twin.* into .*Profile.* the very type"),
        (Profile, {"city": "Oslo"}, "dict.* into .*Profile"),
        (Profile, Profile.model_construct(age="old"), "age: Input should be a valid integer"),
        (Any, Profile(), "Annotate the parameter"),
    ],
)
def test_what_would_arrive_changed_is_refused(lite, annotation, value, said):
    with pytest.raises(fusee.ArgumentError, match=said):
        echo_task(lite, annotation, []).enqueue(value)


def test_secret_types_are_masked_and_other_programs_send_plain_json(lite):
    got = []
    login, pin = echo_task(lite, Login, got), echo_task(lite, SecretStr, got)
    jobs = [
        login.enqueue(Login(user="ada", PIN="731", spares=[555])),
        fusee.App(lite.store.address).enqueue(login.name, [{"user": "ada", "PIN": "731"}]),
        pin.enqueue(SecretStr("731")),
    ]
    lite.drain()
    assert Login(user="ada", PIN="731") in got
    shown = [listing.get(lite.store, job.id) for job in jobs]
    assert [(job["args"], job["result"]) for job in shown] == [
        ([{"user": "ada", "PIN": "***", "spares": "***"}], "***"),
        ([{"user": "ada", "PIN": "***"}], "***"),
        (["***"], "***"),
    ]


def test_calls_that_differ_in_a_secret_or_in_what_is_set_are_no_duplicates(lite):
    login, patch = (echo_task(lite, kind, []).using(unique=True) for kind in (Login, Profile))
    calls = [(login, Login(user="ada", PIN=pin)) for pin in ("1", "2")]
    calls += [(patch, Profile(age=1)), (patch, Profile(age=1, phone=None))]
    assert [task.enqueue(value).id for task, value in calls * 2] == [1, 2, 3, 4] * 2


def test_an_orm_object_and_its_key_get_the_same_advice(lite):
    class Order:
        pk = 7

    ship = echo_task(lite, Order, [])
    for value in Order(), Order.pk:
        with pytest.raises(fusee.ArgumentError, match=r"Pass the object's key.* `value: int`"):
            ship.enqueue(value)


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"


LEAVES = [int, bool, str, float, bytes, date, datetime, timedelta, UUID, Decimal, Colour, SecretStr]
VALUES = {
    SecretStr: st.text(max_size=4).map(SecretStr),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False, places=2),
}


@st.composite
def typed_values(draw, depth=2):
    """An annotation, and a strategy for its values."""
    shape = draw(st.sampled_from(["leaf", "list", "dict", "union", "model", "model", "dataclass"]))
    if shape == "leaf" or depth < 0:
        leaf = draw(st.sampled_from(LEAVES))
        return leaf, VALUES[leaf] if leaf in VALUES else st.from_type(leaf)
    parts = draw(st.lists(typed_values(depth - 1), min_size=2, max_size=2))
    (kind, values), (other_kind, other_values) = parts
    if shape == "list":
        return list[kind], st.lists(values, max_size=2)
    if shape == "dict":
        return dict[str, kind], st.dictionaries(st.text(max_size=2), values, max_size=2)
    if shape == "union":
        return kind | other_kind | None, values | other_values | st.none()
    name = f"Made{next(TICKETS)}"
    if shape == "dataclass":
        made = dataclasses.make_dataclass(name, [("a", kind), ("b", other_kind)])
        return made, st.builds(made, values, other_values)
    default = draw(other_values)
    usual = draw(st.sampled_from([{"default": default}, {"default_factory": lambda: default}]))
    alias = draw(st.sampled_from([None, "alias", "serialization_alias", "validation_alias"]))
    made = pydantic.create_model(
        name,
        __config__=ConfigDict(strict=draw(st.booleans())),
        a=(kind, ...),
        b=(other_kind, Field(**usual, **({alias: "B"} if alias else {}))),
    )
    key = "B" if alias in ("alias", "validation_alias") else "b"
    return made, st.fixed_dictionaries({"a": values}, optional={key: other_values}).map(
        lambda fields: made(**fields)
    )


def test_generated_models_and_dataclasses_arrive_equal_or_are_refused():
    fates = []

    @settings(
        max_examples=120,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def send(data):
        annotation, values = data.draw(typed_values(depth=1))
        value, got = data.draw(values), []
        app.registry.handlers.clear()
        try:
            job = echo_task(app, annotation, got).enqueue(value)
        except fusee.ArgumentError:
            fates.append("refused")
            return
        app.drain()
        assert got == [value] and fields_set(got) == fields_set([value]), job.error
        fates.append("arrived")

    with Sandbox(app := fusee.App()):
        send()
    assert fates.count("arrived") > 2 * fates.count("refused") > 0
