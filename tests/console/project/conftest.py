from tests.console.project.home import home  # noqa: F401
