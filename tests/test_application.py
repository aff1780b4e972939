"""Tests of how `Application` selects Azure or embedded adapters from its settings."""

import pytest

from shared.application import Application
from shared.errors import ConfigurationError
from shared.settings import Settings

GETTERS_BY_SETTING = {
    "STORAGE__blobServiceUri": Application.get_file_store,
    "COSMOS_ENDPOINT": Application.get_document_store,
    "ADX_ENDPOINT": Application.get_adx_client,
    "EVENTHUB__fullyQualifiedNamespace": Application.get_event_hub_producer,
    "COSMOS_ENDPOINT and COSMOS_DATABASE": Application.get_dataset_service,
    "ADT_ENDPOINTS": lambda app: app.get_twin_client("prod"),
}


@pytest.fixture
def create_app(tmp_path):
    def create_application(is_hosted=False, **settings):
        return Application(Settings({"TWINMAPPER_HOME": str(tmp_path)} | settings, is_hosted))

    return create_application


@pytest.mark.parametrize("setting", GETTERS_BY_SETTING)
def test_hosted_application_names_missing_setting(create_app, setting, tmp_path):
    with pytest.raises(ConfigurationError, match=setting):
        GETTERS_BY_SETTING[setting](create_app(is_hosted=True, **{setting: " "}))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("STORAGE", "AccountName=a;AccountKey=a2V5"),
        ("STORAGE__blobServiceUri", "https://a.blob.example"),
        ("COSMOS_ENDPOINT", "https://a.documents.example"),
    ],
)
def test_application_forbids_embedded_adapters_with_real_store(create_app, name, value):
    for setting, get_dependency in GETTERS_BY_SETTING.items():
        if not setting.startswith(name):
            with pytest.raises(ConfigurationError, match=f"{setting}.*real service"):
                get_dependency(create_app(**{name: value}))


def test_application_allows_embedded_adapters_with_emulators(create_app, azurite, cosmos, tmp_path):
    app = create_app(**azurite.settings, **cosmos.settings)
    app.get_adx_client().ingest_streaming("table", b"row\n")
    app.get_file_store().write("in/a", b"")
    app.get_document_store().put("Receipt", "a", "b", {})

    assert [path.name for path in tmp_path.iterdir()] == ["adx"]


@pytest.mark.parametrize("service", ["COSMOS", "ADX"])
def test_endpoint_setting_requires_database_setting(create_app, service):
    with pytest.raises(ConfigurationError, match=f"Set {service}_DATABASE"):
        GETTERS_BY_SETTING[f"{service}_ENDPOINT"](create_app(**{f"{service}_ENDPOINT": "http://127.0.0.1:1"}))


def test_twin_instance_has_service_id_and_one_rate_limiter(create_app):
    app = create_app(ADT_ENDPOINTS="prod = https://prod.api.example/, test=https://test.api.example")

    assert [app.get_service_id(name) for name in ("prod", "other")] == ["prod.api.example", "other"]
    assert app.get_rate_limiter("prod") is app.get_rate_limiter("prod") is not app.get_rate_limiter("test")
    assert create_app().get_rate_limiter("prod") is None
    with pytest.raises(ConfigurationError, match='ADT_ENDPOINTS has no "other"'):
        app.get_twin_client("other")


@pytest.mark.parametrize("endpoints", ["https://prod.api.example", "a=https://one,a=https://two", "a=host"])
def test_application_rejects_malformed_adt_endpoints(create_app, endpoints):
    with pytest.raises(ConfigurationError, match="ADT_ENDPOINTS cannot be read"):
        create_app(ADT_ENDPOINTS=endpoints).get_service_id("a")
