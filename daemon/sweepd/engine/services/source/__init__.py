"""`[source]`: a mirror of the repository, and a checkout for each build. Calls here block."""

from sweepd.engine.services.source.git import lend_authorizations
from sweepd.engine.services.source.owners import trust_users_of
from sweepd.engine.services.source.repository import Repository

__all__ = ["Repository", "lend_authorizations", "trust_users_of"]
