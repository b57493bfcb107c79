"""The service's table, and the models that its requests and its jobs share."""

import os

from pydantic import BaseModel, SecretStr
from sqlalchemy import String, make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

DEFAULT_FILE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "service.db")
URL = make_url(os.environ.get("DATABASE_URL", f"sqlite+aiosqlite:///{DEFAULT_FILE}"))

engine = create_async_engine(URL)  # It connects on first use, so workers can be forked after this.
Session = async_sessionmaker(engine, expire_on_commit=False)


def fusee_address() -> str:
    """The same database, as a path or as a URL that names no driver."""
    backend = URL.get_backend_name()
    if backend == "sqlite":
        return str(URL.database)
    return URL.set(drivername=backend).render_as_string(hide_password=False)


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(String(200), unique=True)
    city: Mapped[str | None] = mapped_column(String(200))
    phone: Mapped[str | None] = mapped_column(String(50))


class Changes(BaseModel):
    """A field that was left out is not changed, and one that is null is cleared."""

    city: str | None = None
    phone: str | None = None


class SignUp(Changes):
    email: str
    crm_pin: SecretStr


class Synced(BaseModel):
    fields: list[str]
