import json
import stat

import pytest

from shared.application import Application
from shared.config.loader import dump_document, format_document_yaml, parse_documents, validate_document_data
from shared.errors import ConfigurationError, InvalidInputError
from shared.services import documents
from shared.settings import Settings

MASTER_KEY = "aHVzaCwgdGhpcyBpcyBhIGtleQ=="
ENDPOINT = "https://erp.example:443/"
INCREMENTAL_WHERE = "t > $analytic.AnalyticLastSuccessfulRunScheduledStartTime"


def make_pipeline(destination=None, **fields):
    source = {
        "type": "cosmos",
        "endpoint": ENDPOINT,
        "masterKey": MASTER_KEY,
        "database": "d",
        "collection": "c",
    } | fields
    return validate_document_data(
        {"kind": "Pipeline", "name": "p", "source": source, "destination": destination}, "test"
    )


def make_dataset(**fields):
    return validate_document_data({"kind": "Dataset", "name": "d", **fields}, "test")


def decrypt_stored_key(catalog):
    return catalog.source_access.decrypt_key(catalog.get_pipeline("p").source)


@pytest.fixture
def catalog_factory(tmp_path):
    """A factory for catalogs that share one embedded document store."""

    def create_catalog(is_hosted=False, **settings):
        settings["TWINMAPPER_HOME"] = str(tmp_path)
        app = Application(Settings(settings, is_hosted=is_hosted))
        app.get_document_store = Application(Settings(settings)).get_document_store
        return app.catalog

    return create_catalog


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"schedule": "*/5 25 * * *"}, "source.schedule: at position 5, the hour"),
        ({"schedule": "0 */5 * * * *"}, "source.schedule: at position 13, .* 5 fields"),
        ({"schedule": "0 0 31 2 *"}, "source.schedule: at position 5"),
        ({"where": "a = = 1"}, "source.where: at position 5"),
        ({"endpoint": f"AccountEndpoint={ENDPOINT};AccountKey={MASTER_KEY}"}, "source.endpoint"),
        ({"endpoint": f"https://{MASTER_KEY}@erp.example"}, "source.endpoint"),
        ({f"masterKey:{MASTER_KEY}": None}, "a colon and a space"),
        ({"masterKey": ""}, "source.masterKey"),
        ({"collection": "a/docs"}, "source.collection"),
        ({"dateFields": ["a..b"]}, "source.dateFields"),
        (
            {"where": INCREMENTAL_WHERE, "destination": {"type": "dataset", "dataset": "d", "replace": True}},
            "destination.replace",
        ),
    ],
)
def test_source_validation_rejects_invalid_field_without_leaking_key(fields, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message) as error_info:
        make_pipeline(**fields)
    assert MASTER_KEY not in str(error_info.value)


def test_incremental_source_requires_explicit_dataset_ttl(tmp_path):
    app = Application(Settings({"TWINMAPPER_HOME": str(tmp_path)}))
    incremental_pipeline = make_pipeline({"type": "dataset", "dataset": "d"}, where=INCREMENTAL_WHERE)
    with pytest.raises(InvalidInputError, match="sets no ttl"):
        documents.apply_documents(app, [make_dataset(), incremental_pipeline])
    documents.apply_documents(app, [make_dataset(ttl="24h"), incremental_pipeline])
    with pytest.raises(InvalidInputError, match=r"would break .* sets no ttl"):
        documents.apply_documents(app, [make_dataset()])


def test_masked_key_retains_stored_key_unless_endpoint_changed(catalog_factory, tmp_path):
    catalog = catalog_factory()
    assert catalog.apply([make_pipeline()]) == ["created"]
    assert catalog.apply([make_pipeline()]) == ["unchanged"]
    exported_yaml = format_document_yaml(catalog.get_pipeline("p"))

    assert "masterKey: '**********'" in exported_yaml
    assert MASTER_KEY not in repr(make_pipeline()) + json.dumps(dump_document(make_pipeline()))
    assert catalog.apply(parse_documents(exported_yaml.replace(":443/", ""), "p.yaml")) == ["updated"]
    assert decrypt_stored_key(catalog) == MASTER_KEY
    with pytest.raises(InvalidInputError, match="endpoint has changed"):
        catalog.apply([make_dataset(), *parse_documents(exported_yaml.replace("erp.", "other."), "p.yaml")])
    with pytest.raises(InvalidInputError, match="there is none"):
        catalog.apply(parse_documents(exported_yaml.replace("name: p", "name: q"), "p.yaml"))
    assert catalog.list_names("Dataset") == []
    assert stat.S_IMODE((tmp_path / "secrets.key").stat().st_mode) == 0o600


def test_decrypt_key_requires_same_endpoint_and_secrets_key(catalog_factory):
    catalog = catalog_factory(SECRETS_KEY="one long enough value")
    catalog.apply([make_pipeline()])
    relocated_source = catalog.get_pipeline("p").source.model_copy(update={"endpoint": "https://other.example"})

    with pytest.raises(ConfigurationError, match="another endpoint"):
        catalog.source_access.decrypt_key(relocated_source)
    with pytest.raises(ConfigurationError, match="another SECRETS_KEY"):
        decrypt_stored_key(catalog_factory(SECRETS_KEY="another long enough value"))


def test_cipher_decrypts_key_stored_in_format_1(catalog_factory):
    cipher = catalog_factory(SECRETS_KEY="one long enough value").source_access.get_cipher()
    encrypted_key = "encrypted:1:i63YZUXJH2Ui3hpiP9xAM6y+zyxF0TGc1N/SIQPEpv5Rt1HULdaXRuNxfmY="

    assert cipher.decrypt(encrypted_key, "https://erp.example:443") == MASTER_KEY


@pytest.mark.parametrize(
    ("is_hosted", "secrets_key"),
    [(True, ""), (False, "short"), (False, "@Microsoft.KeyVault(VaultName=v;SecretName=s)")],
)
def test_apply_stores_nothing_without_valid_secrets_key(catalog_factory, is_hosted, secrets_key):
    catalog = catalog_factory(is_hosted, SECRETS_KEY=secrets_key)
    with pytest.raises(ConfigurationError, match="SECRETS_KEY"):
        catalog.apply([make_dataset(), make_pipeline()])
    assert list(catalog.list()) == []


def test_app_identity_is_restricted_to_listed_endpoints(catalog_factory):
    catalog = catalog_factory(COSMOS_SOURCES="https://a.example, https://ERP.example")
    catalog.apply([make_pipeline(masterKey=None)])

    assert decrypt_stored_key(catalog) is None
    with pytest.raises(InvalidInputError, match="not in COSMOS_SOURCES"):
        catalog.apply([make_pipeline(masterKey=None, endpoint="https://erp.example.other.example")])
    with pytest.raises(InvalidInputError, match="not in COSMOS_SOURCES"):
        decrypt_stored_key(catalog_factory())


@pytest.mark.parametrize(
    "endpoint",
    ["http://erp.example", "http://127.0.0.1:1", "https://localhost.", "https://127.1", "https://[::ffff:7f00:1]"],
)
def test_hosted_app_rejects_plain_http_and_loopback_endpoints(catalog_factory, endpoint):
    with pytest.raises(InvalidInputError, match=r"source\.endpoint"):
        catalog_factory(is_hosted=True, SECRETS_KEY="one long enough value").apply([make_pipeline(endpoint=endpoint)])


@pytest.mark.parametrize("key", ["abc\ud800", "abc\u2026"])
def test_source_validation_rejects_non_ascii_key_without_leaking_it(key):
    with pytest.raises(InvalidInputError, match="masterKey") as error_info:
        make_pipeline(masterKey=key)

    assert "abc" not in str(error_info.value)


@pytest.mark.parametrize("field", ["database", "collection"])
def test_source_validation_rejects_resource_name_with_surrogate(field):
    with pytest.raises(InvalidInputError, match=field):
        make_pipeline(**{field: "\ud800"})
