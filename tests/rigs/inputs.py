"""Files for a policy to name, and ways to see what was made of them."""

import hashlib
import resource

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI
from rigs.asgi import call, shielded

from weirlock import Shield

MB = 1 << 20
MEMORY = 1024 * MB

TIERS = {"anonymous": "10/day", "default": "20/day", "pro": "30/day"}
CLAIMS = {"sub": "ann", "tier": "pro", "iss": "us", "aud": "api", "exp": 2**32}
SECRET = "Correct horse, battery staple: été 2026"
SIGNER = ec.generate_private_key(ec.SECP256R1())
JWK = jwt.get_algorithm_by_name("ES256").to_jwk(SIGNER.public_key(), as_dict=True)
PEM = (
    SIGNER.public_key()
    .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    .decode()
)
DIGEST = hashlib.sha256(b"sk-1").hexdigest()
LINE = '192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET /%s HTTP/1.1" 200 9 "-" "curl/8"\n'

# Policies that name a file.
NAMING = {
    "keys": '[callers.api_keys]\nfile = "%s"',
    "jwt": '[callers.jwt]\nfile = "%s"\nalgorithms = "ES256"\nissuer = "us"\naudience = "api"',
    "ranges": '[bots.crawlers]\nGooglebot = "%s"',
    "agents": '[bots]\nagents_file = "%s"',
    "template": '[challenge]\ntemplate = "%s"',
}


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))


def app_with(**settings):
    return shielded(store="memory://", limit=TIERS, **settings)[0]


def app_from(policy):
    return Shield.from_file(policy).install(FastAPI())


def capacity(app, headers):
    return int(call(app, headers=headers).headers["x-ratelimit-limit"])


def capacity_with_token(file, key, algorithm):
    table = {"file": file, "algorithms": algorithm, "issuer": "us", "audience": "api"}
    token = jwt.encode(CLAIMS, key, algorithm)
    return capacity(app_with(callers={"jwt": table}), {"authorization": f"Bearer {token}"})


def banned_by(file):
    operator = Shield(store="memory://").operator
    operator.ban_list(file)
    return sorted(ban.subject for ban in operator.bans())
