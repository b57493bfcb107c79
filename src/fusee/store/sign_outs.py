"""The dashboard's sign-ins that were ended early. Every process that serves it reads them here."""

from fusee.store.db.dialects.base import Session


def add(db: Session, sign_in: str, expires: int) -> None:
    db.execute("DELETE FROM fusee_signed_out WHERE expires < ?", db.now())
    db.insert("fusee_signed_out", ["sign_in", "expires"], [(sign_in, expires)], ignore=True)


def has(db: Session, sign_in: str) -> bool:
    return bool(db.query("SELECT 1 FROM fusee_signed_out WHERE sign_in = ?", sign_in))
