"""The manual's recipe, on an app that is made as fastapi-users' own example is."""

import uuid
from contextlib import asynccontextmanager
from typing import Annotated

import fastapi_users as users
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from fastapi_users import schemas
from fastapi_users.authentication import AuthenticationBackend, BearerTransport, JWTStrategy
from fastapi_users.db import SQLAlchemyBaseUserTableUUID, SQLAlchemyUserDatabase
from rigs.manual import recipes
from sqlalchemy import event
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase

from weirlock import Caller, Shield


class Base(DeclarativeBase): ...


class User(SQLAlchemyBaseUserTableUUID, Base): ...


class Manager(users.UUIDIDMixin, users.BaseUserManager): ...


def example_app(engine):
    async def session():
        async with async_sessionmaker(engine, expire_on_commit=False)() as opened:
            yield opened

    async def manager(session=Depends(session)):
        yield Manager(SQLAlchemyUserDatabase(session, User))

    @asynccontextmanager
    async def lifespan(_):
        async with engine.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
        yield
        await engine.dispose()

    backend = AuthenticationBackend(
        "jwt", BearerTransport("login"), lambda: JWTStrategy("s" * 32, 3600)
    )
    accounts, app = users.FastAPIUsers(manager, [backend]), FastAPI(lifespan=lifespan)
    app.include_router(accounts.get_auth_router(backend))
    app.include_router(
        accounts.get_register_router(schemas.BaseUser[uuid.UUID], schemas.BaseUserCreate)
    )
    current_active_user = accounts.current_user(active=True)

    @app.get("/me")
    async def me(user=Depends(current_active_user)):
        return str(user.id)

    return {"app": app, "current_active_user": current_active_user}


def test_a_signed_in_user_has_their_tier_for_one_query(tmp_path, rate_limits):
    engine, queries = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/users"), []
    names = {
        **globals(),
        **example_app(engine),
        "Annotated": Annotated,
        "Caller": Caller,
        "Shield": Shield,
    }
    exec(*recipes("protect-fastapi.md", "From your app's own dependency"), names)
    with TestClient(names["app"]) as client:
        client.post("/register", json={"email": "ann@example.com", "password": "secret"})
        login = client.post("/login", data={"username": "ann@example.com", "password": "secret"})
        signed_in = {"authorization": f"Bearer {login.json()['access_token']}"}
        event.listen(engine.sync_engine, "before_cursor_execute", lambda *_: queries.append(1))
        responses = [client.get("/me", headers=signed_in) for _ in range(60)]
        assert ({each.status_code for each in responses}, len(queries)) == ({200}, 60)
        assert [client.get("/me").status_code for _ in range(29)][-2:] == [401, 429]
        names["shield"].operator.ban(f"user:{responses[0].json()}")
        assert client.get("/me", headers=signed_in).status_code == 429
