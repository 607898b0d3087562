"""What counts as a secret in a URL. Nothing here is opened."""

import pytest

import otdist
from otdist.files import Location


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/year=202?/month=0?/part-?.parquet",
        "s3://bucket/da?e=2024/*.parquet",
        "s3://bucket/part-?/key=1/x.parquet",
        "gs://bucket/v1.?/day=1/*",
        "memory://t/??/a=1",
        "/data/a?b=1",
        "abfss://container@account.dfs.core.windows.net/day=202?/k=1",
        "abfs://my-data@account/x",
        "wasb://$root@account.blob.core.windows.net/x",
        "simplecache::wasbs://container@account.blob.core.windows.net/x",
        "oci://bucket@namespace/x",
        "s3://bucket/table@v3",
        "iceberg://lake/shop.sales@audited",
        "postgresql://me@host:5432/db?sslmode=require&table=t",
        "postgresql://host:5432/db?user=me@corp&query=SELECT 'a:b@c'",
        "sqlite:///a.db?table=t",
    ],
)
def test_wildcards_and_containers_are_no_secrets(url):
    assert str(Location(url)) == url
    assert not Location(url).holds_secret


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host/a.csv?x=SECRET", "https://host/a.csv"),
        ("https://host/a?SECRET", "https://host/a"),
        ("zip://a?.csv::https://SECRET@host/a.zip?x=SECRET", "zip://a?.csv::https://host/a.zip"),
        ("postgresql://me:SEC/R@E?T@host/db?table=t", "postgresql://me@host/db?table=t"),
        ("postgres://me:1/SECRET@host:5432/db?user=a@b", "postgres://me@host:5432/db?user=a@b"),
        ("postgresql://host/db?table=t&password=SECRET", "postgresql://host/db?table=t"),
        ("postgresql://host:1/db?password=SE@CRET&sslpassword=X&table=t", "postgresql://host:1/db?table=t"),
        ("sftp://me:SEC/RET@host/a", "sftp://host/a"),
        ("abfss://container:SECRET@account/a", "abfss://account/a"),
        ("abfss://container@account/a?sv=2024&sig=SEC/RET", "abfss://container@account/a"),
        ("az://container/day=0?/a?sas_token=SECRET", "az://container/day=0?/a"),
        ("s3://bucket/a?X-Amz-Signature=SECRET", "s3://bucket/a"),
        ("gs://bucket/a.csv?x=SECRET", "gs://bucket/a.csv"),
        ("webhdfs://host/folder?delegation=SECRET", "webhdfs://host/folder"),
    ],
)
def test_secrets_stay_hidden(url, shown):
    assert str(Location(url)) == shown
    assert Location(url).holds_secret


@pytest.mark.parametrize("settings", ["host=db password='SE CRET' dbname=shop", "password=CRET host=db"])
def test_libpqs_settings_in_the_place_of_a_url_keep_their_password(settings):
    with pytest.raises(otdist.InputError, match="no file") as refusal:
        otdist.fingerprint(settings)
    assert "CRET" not in str(refusal.value)
