import pytest


@pytest.fixture(params=["local", "azure"])
def store(request, tmp_path):
    """The location of an empty store of each backend."""
    if request.param == "local":
        return str(tmp_path / "shared")
    return f"az://{request.getfixturevalue('container').container_name}/store"
