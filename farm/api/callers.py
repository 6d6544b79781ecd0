"""Who is calling. Only the Authorization header says so, and never a cookie."""

import time

import jwt
from django.core.cache import cache
from django.http import HttpRequest

from farm.api.limits import count_request
from farm.api.models import Scope, Token, live_tokens
from farm.api.problems import Problem
from farm.api.tokens import ALGORITHMS, PREFIX, hashed

CLOCK_SKEW_S = 60
LONGEST_SIGNATURE_S = 3600
UNKNOWN_KEY = "No site has registered this issuer, tenant and key."


def authenticate(request: HttpRequest, scope: Scope) -> Token:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (secret := secret.strip()):
        raise _unauthorized("Send a token, as Authorization: Bearer TOKEN. A site's manager issues them.")
    if scope == Scope.CDS and not secret.startswith(PREFIX):
        token = _signer(secret, audience=request.build_absolute_uri(request.path))
    elif found := live_tokens().filter(secret_hash=hashed(secret)).first():
        token = found
    else:
        raise _unauthorized("This token is not known, has expired or was revoked.")
    count_request(token)
    if scope not in token.scopes:
        raise Problem(403, "forbidden", f"This token lacks the scope “{scope}”.")
    return token


def _signer(signed: str, audience: str) -> Token:
    """As "Trusting CDS Clients" in CDS Hooks has it. The header's jku is never fetched."""
    try:
        unchecked = jwt.decode_complete(signed, options={"verify_signature": False})
        token, key = _registered(unchecked["payload"], unchecked["header"].get("kid"))
        claims = jwt.decode(
            signed,
            jwt.PyJWK(key).key,
            ALGORITHMS[key["kty"]],
            {"require": ["iss", "aud", "exp", "iat", "jti"]},
            audience=audience,
            leeway=CLOCK_SKEW_S,
        )
    except (jwt.PyJWTError, RecursionError, OverflowError) as error:
        raise _unauthorized(f"The JWT is not valid: {error}.") from None
    if int(claims["exp"]) > time.time() + LONGEST_SIGNATURE_S:
        raise _unauthorized(f"A JWT must expire within {LONGEST_SIGNATURE_S} s.")
    if not cache.add("jti-" + hashed(ascii((token.issuer, claims["jti"]))), 1, LONGEST_SIGNATURE_S + CLOCK_SKEW_S):
        raise _unauthorized("This JWT has been used already.")
    return token


def _registered(claims: dict[str, object], key_id: object) -> tuple[Token, dict[str, str]]:
    issuer, tenant = claims.get("iss"), claims.get("tenant", "")
    if not (isinstance(issuer, str) and isinstance(tenant, str) and (issuer + tenant).isprintable()):
        raise _unauthorized(UNKNOWN_KEY)
    tokens = live_tokens().filter(issuer=issuer, tenant=tenant).order_by("-id")
    found = [(token, key) for token in tokens for key in token.keys if key["kid"] == key_id]
    if len({token.site_id for token, _ in found}) != 1:
        raise _unauthorized(UNKNOWN_KEY)
    return found[0]


def _unauthorized(text: str) -> Problem:
    return Problem(401, "unauthorized", text, headers={"WWW-Authenticate": "Bearer"})
