"""A rediss:// broker proves who it is before it gets the password, to Celery as to redis-py."""

import pytest
import redis
from kombu.exceptions import OperationalError
from servers import TlsRedis

from loopwright.errors import InputError
from loopwright.service.settings import Settings
from loopwright.workers.broker import broker_url, make_app


@pytest.fixture(scope="module")
def server():
    with TlsRedis() as running:
        yield running


def through_celery(settings):
    with make_app(settings).connection_for_read() as connection:
        return connection.ensure_connection(max_retries=0).default_channel.client.ping()


def through_redis(settings):
    with redis.Redis.from_url(broker_url(settings)) as client:
        return client.ping()


EACH_CLIENT = pytest.mark.parametrize("ping", [through_celery, through_redis])


@EACH_CLIENT
@pytest.mark.parametrize(
    "query", ["?ssl_ca_certs={}", "?ssl_ca_certs={}&ssl_cert_reqs=CERT_REQUIRED", "?ssl_cert_reqs=none"]
)
def test_a_server_that_the_url_trusts_is_used(ping, query, server):
    assert ping(Settings(broker_url=server.url + query.format(server.certificate)))


@EACH_CLIENT
@pytest.mark.parametrize("query", ["", "?ssl_cert_reqs=REQUIRED", "?ssl_cert_reqs="])
def test_an_unknown_certificate_is_refused(ping, query, server):
    with pytest.raises((OperationalError, redis.ConnectionError), match="certificate verify failed"):
        ping(Settings(broker_url=server.url + query))


@EACH_CLIENT
def test_a_trusted_certificate_for_another_name_is_refused(ping, server):
    url = f"{server.url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={server.certificate}"

    with pytest.raises((OperationalError, redis.ConnectionError), match="Hostname mismatch"):
        ping(Settings(broker_url=url))


def test_a_misspelt_requirement_does_not_turn_the_check_off(server):
    with pytest.raises(InputError, match="must be required, optional or none"):
        broker_url(Settings(broker_url=f"{server.url}?ssl_cert_reqs=requried"))
