from secagg.drivers.http import tls


def test_certificates_and_keys_may_be_named_from_the_home_folder(certificate, monkeypatch):
    monkeypatch.setenv("HOME", str(certificate[0].parent))
    public, key = (f"~/{path.name}" for path in certificate)
    tls.server_context(public, key)
    assert tls.client_context(public).cert_store_stats()["x509"] == 1
    assert tls.host_names(public) == tls.host_names(certificate[0])
