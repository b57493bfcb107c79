"""A connection is never less secure than its URL, option file or Django's settings ask."""

import contextlib
import ssl
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme
from django.core.exceptions import ImproperlyConfigured
from support import servers
from support.tools import need

from fusee.contrib.django.databases import address_of
from fusee.errors import DatabaseError, DatabaseUnavailable, UsageError

postgres = pytest.mark.databases("postgres")
mysql = pytest.mark.databases("mysql")


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def files(authority, tmp_path_factory):
    """For the server's authority and another: its certificate, a folder with it, a client's."""
    folder = tmp_path_factory.mktemp("certificates")
    paths = {"missing": folder / "missing.pem"}
    for name, issuer in ("right", authority), ("wrong", trustme.CA()):
        (folder / name).mkdir()
        paths[name], paths[f"{name}_folder"] = folder / name / "ca.pem", folder / name
        issuer.cert_pem.write_to_path(paths[name])
        client = paths[f"{name}_client"] = folder / f"{name}-client.pem"
        issuer.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(client)
        client.chmod(0o600)
        subprocess.run([need("openssl"), "rehash", folder / name], check=True)
    return {name: str(path) for name, path in paths.items()}


@pytest.fixture(scope="module")
def tls_urls(authority):
    """For each kind, a database on a server whose certificate names only its IP address."""
    pem = authority.issue_cert(servers.HOST).private_key_and_cert_chain_pem.bytes().decode()
    pem += authority.cert_pem.bytes().decode()
    urls = {}
    with contextlib.ExitStack() as cleanup:

        def url_for(kind):
            if kind not in urls:
                server = cleanup.enter_context(servers.KINDS[kind](certificate=pem))
                urls[kind] = server.new_database()
            return urls[kind]

        yield url_for


@pytest.fixture
def outcomes(server_kind, server_database, tls_urls, open_app):
    """What comes of a way to connect: to the server, to it by another name, to one without TLS."""

    def outcome(url):
        try:
            return "tls" if open_app(url).store.read(is_encrypted) else "plain"
        except DatabaseUnavailable:
            raise
        except DatabaseError:
            return "refused"

    def outcomes(make_url):
        url = tls_urls(server_kind)
        # To mysqlclient "localhost" means a socket, and to libpq "127.1" is the same address.
        other_name = "127.1" if server_kind == "mysql" else "localhost"
        urls = url, url.replace(servers.HOST, other_name), server_database
        return [outcome(make_url(url)) for url in urls]

    return outcomes


def is_encrypted(db):
    if db.dialect.name == "postgres":
        return db.value("SELECT 1 FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl")
    return db.query("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]


DISABLED = ["plain", "plain", "plain"]
PREFERRED = ["tls", "tls", "plain"]
REQUIRED = ["tls", "tls", "refused"]
NAME_CHECKED = ["tls", "refused", "refused"]
REFUSED = ["refused", "refused", "refused"]


@pytest.mark.parametrize(
    ("server_kind", "query", "expected"),
    [
        ("mysql", "", PREFERRED),
        ("mysql", "ssl_disabled=true", DISABLED),
        ("mysql", "ssl_mode=required", REQUIRED),
        ("mysql", "ssl_cert={right_client}", REQUIRED),
        # With TLS 1.3, the server may hang up before the client can read why.
        ("mysql", "ssl_cert={wrong_client}&tls_version=TLSv1.2", REFUSED),
        ("mysql", "ssl_ca={right}", REQUIRED),
        ("mysql", "ssl_ca={wrong}", REFUSED),
        ("mysql", "ssl_ca={wrong}&ssl_verify_cert=on", REFUSED),
        ("mysql", "ssl_ca={wrong}&ssl_verify_cert=false", REQUIRED),
        ("mysql", "ssl_ca={right}&ssl_verify_identity=true", NAME_CHECKED),
        ("mysql", "ssl_capath={right_folder}&ssl_mode=VERIFY_IDENTITY", NAME_CHECKED),
        ("mysql", "ssl_verify_identity=true", REFUSED),
        ("postgres", "", PREFERRED),
        ("postgres", "sslmode=require", REQUIRED),
        ("postgres", "sslcert={right_client}&sslkey={right_client}", REQUIRED),
        ("postgres", "sslrootcert={right}", REQUIRED),
        ("postgres", "sslrootcert={wrong}", REFUSED),
        ("postgres", "sslrootcert={missing}&sslmode=require", REFUSED),
        ("postgres", "sslrootcert={right}&sslmode=verify-full", NAME_CHECKED),
        ("postgres", "sslrootcert={wrong}&sslmode=verify-full", REFUSED),
    ],
)
def test_a_url_gets_the_tls_that_it_asks_for(outcomes, files, query, expected):
    assert outcomes(lambda url: f"{url}?{query.format(**files)}") == expected


@postgres
def test_a_stricter_mode_from_the_environment_is_kept(outcomes, files, monkeypatch):
    def strict_url(url):
        environment.setenv("PGSSLMODE", "verify-full")
        return f"{url}?sslrootcert={files['right']}"

    with monkeypatch.context() as environment:  # the fixtures' own connections must not see it
        assert outcomes(strict_url) == NAME_CHECKED


@mysql
@pytest.mark.parametrize(
    ("lines", "query", "expected"),
    [
        ("ssl-mode = REQUIRED", "", REQUIRED),
        ("ssl", "", REQUIRED),
        ("ssl-verify-server-cert", "", REFUSED),
        ("ssl-ca = {right}", "", NAME_CHECKED),
        ("loose-ssl-ca = {right}\nssl_mode = VERIFY_CA", "", REQUIRED),
        ("ssl-ca = {wrong}", "&ssl_cert={right_client}", REFUSED),
        ("tls-version = TLSv1.2,TLSv1.3", "", REQUIRED),
    ],
)
def test_an_option_file_gets_the_tls_that_it_asks_for(
    outcomes, files, tmp_path, lines, query, expected
):
    (tmp_path / "my.cnf").write_text(f"[client]\n{lines.format(**files)}\n")
    query = f"read_default_file={tmp_path / 'my.cnf'}{query.format(**files)}"
    assert outcomes(lambda url: f"{url}?{query}") == expected


@pytest.mark.parametrize(
    ("server_kind", "query", "words"),
    [
        ("mysql", "ssl_verify_cert=required", "ssl_verify_cert is 'required'"),
        ("mysql", "ssl_mode=verify", "VERIFY_IDENTITY"),
        ("mysql", "sslmode=required", "Did you mean 'ssl_mode'"),
        ("mysql", "ssl_ca=", "ssl_ca is empty"),
        ("mysql", "ssl_ca={missing}", "missing.pem"),
        ("mysql", "read_default_file={missing}", "missing.pem"),
        ("mysql", "ssl_disabled=1&ssl_verify_cert=1", "contradict"),
        ("mysql", "tls_version=SSLv3", "TLSv1.3"),
        ("postgres", "ssl_mode=require", "Did you mean 'sslmode'"),
        ("postgres", "sslmode=required", "sslmode"),
        ("postgres", "sslmode=", "sslmode"),
        ("postgres", "connect_timeout=soon", "connect_timeout"),
    ],
)
def test_an_unknown_option_or_value_is_refused(server_database, open_app, files, query, words):
    with pytest.raises(UsageError, match=words) as error:
        open_app(f"{server_database}?{query.format(**files)}").enqueue("work")
    assert urlsplit(server_database).password not in str(error.value)


def django_address(url, driver, options):
    """The address for a DATABASES entry. Only these parts of Django's wrapper are read."""
    place = urlsplit(url)
    entry = {"NAME": place.path[1:], "USER": place.username, "PASSWORD": place.password}
    entry |= {"HOST": place.hostname, "PORT": place.port, "OPTIONS": options}
    database = SimpleNamespace(__name__=driver)
    return address_of(SimpleNamespace(vendor=place.scheme, settings_dict=entry, Database=database))


def filled(options, files):
    if isinstance(options, dict):
        return {name: filled(value, files) for name, value in options.items()}
    return options.format(**files) if isinstance(options, str) else options


@pytest.mark.parametrize(
    ("server_kind", "driver", "options", "expected"),
    [
        ("mysql", "pymysql", {"ssl": {"ca": "{wrong}"}}, REFUSED),
        ("mysql", "pymysql", {"ssl": {"capath": "{wrong_folder}"}}, REFUSED),
        ("mysql", "pymysql", {"ssl": {"ca": "{right}"}}, NAME_CHECKED),
        ("mysql", "pymysql", {"ssl": {"ca": "{right}", "check_hostname": False}}, REQUIRED),
        ("mysql", "pymysql", {"ssl": {"check_hostname": False}}, REQUIRED),
        ("mysql", "pymysql", {"ssl": {"verify_mode": "required"}}, REFUSED),
        ("mysql", "MySQLdb", {"ssl_mode": "REQUIRED"}, REQUIRED),
        ("mysql", "MySQLdb", {"ssl_mode": "VERIFY_CA", "ssl": {"ca": "{right}"}}, REQUIRED),
        ("mysql", "mysql.connector", {"ssl_ca": "{wrong}", "ssl_verify_cert": True}, REFUSED),
        ("postgres", "psycopg", {"sslrootcert": "{wrong}"}, REFUSED),
        ("postgres", "psycopg", {"sslrootcert": "{right}", "sslmode": "verify-full"}, NAME_CHECKED),
    ],
)
def test_django_s_settings_get_the_tls_that_they_ask_for(
    outcomes, files, driver, options, expected
):
    assert outcomes(lambda url: django_address(url, driver, filled(options, files))) == expected


@pytest.mark.parametrize(
    "options",
    [{"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, {"ssl": {"pin": "x"}}, {"tls_pin": "x"}],
)
def test_a_django_tls_option_that_cannot_be_passed_on_is_refused(options):
    with pytest.raises(ImproperlyConfigured, match=r"FUSEE\['DATABASE'\]"):
        django_address("mysql://user:password@127.0.0.1:1/shop", "pymysql", options)
