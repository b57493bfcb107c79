"""The service's routes. `uvicorn api:api` serves them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import jobs
import tracing
from fastapi import FastAPI, HTTPException
from models import Base, Changes, Customer, Session, SignUp, engine
from sqlalchemy.exc import IntegrityError


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    tracing.start_exporting()
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)  # It makes a span for each request by itself.


@api.post("/customers", status_code=201)
async def sign_up(form: SignUp) -> dict[str, int]:
    try:
        async with Session.begin() as session:
            session.add(customer := Customer(**form.model_dump(exclude={"crm_pin"})))
            await session.flush()
            await jobs.register.using(connection=session).aenqueue(customer.id, form)
    except IntegrityError:
        raise HTTPException(409, "That address has signed up already.") from None
    return {"id": customer.id}


@api.patch("/customers/{id}", status_code=202)
async def change(id: int, changes: Changes) -> dict[str, int]:
    async with Session.begin() as session:
        job = await jobs.update.using(connection=session).aenqueue(id, changes)
        if (customer := await session.get(Customer, id)) is None:
            raise HTTPException(404)  # The rollback takes the job with it.
        for name, value in changes.model_dump(exclude_unset=True).items():
            setattr(customer, name, value)
    return {"job": job.id}
