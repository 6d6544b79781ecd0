"""Mail to the people who hold a role."""

import logging
from datetime import timedelta

from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone

from farm.sites.models import Notification, Role, User

log = logging.getLogger(__name__)

GIVE_UP_AFTER = timedelta(days=3)


def notify(role: Role, site_id: int | None, *, subject: str, body: str) -> None:
    people = User.objects.filter(is_active=True, is_service=False, memberships__role=role, memberships__site=site_id)
    subject = " ".join(subject.split())
    Notification.objects.bulk_create(Notification(recipient=person, subject=subject, body=body) for person in people)


def send_at_once(address: str, *, subject: str, body: str) -> bool:
    """For a mail that holds a secret, which must not wait in the database. Returns whether it went out."""
    return bool(settings.SENDS_MAIL and send_mail(subject, body, None, [address], fail_silently=True))


def send_waiting_mail() -> None:
    """A mail that fails is tried again at the next call. It is marked after sending, since twice beats never."""
    if not settings.SENDS_MAIL:
        return
    waiting = Notification.objects.filter(sent_at=None, created_at__gt=timezone.now() - GIVE_UP_AFTER)
    for mail in waiting.select_related("recipient").order_by("id"):
        try:
            send_mail(mail.subject, mail.body, None, [mail.recipient.email])
        except (ConnectionError, TimeoutError) as error:
            log.warning("The mail server cannot be reached: %s", type(error).__name__)
            return
        except OSError as error:
            log.warning("Notification %s was not sent: %s", mail.pk, type(error).__name__)
        else:
            Notification.objects.filter(pk=mail.pk).update(sent_at=timezone.now())
