from pathlib import Path

SECRET_KEY = "only for this example"
DEBUG = True
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = ["durable_fast.contrib.django", "shop"]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).resolve().parents[1] / "shop.db",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
