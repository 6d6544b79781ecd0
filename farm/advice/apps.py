from django.apps import AppConfig


class AdviceConfig(AppConfig):
    name = "farm.advice"

    def ready(self) -> None:
        from farm.advice.alerts import on_record_changed
        from farm.records.writing import record_changed

        record_changed.connect(on_record_changed)
