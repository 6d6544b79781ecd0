document.addEventListener("click", (event) => {
  if (event.target.matches("[data-print]")) window.print();
});

document.querySelector('[aria-invalid="true"]')?.focus();

// A forecast for other inputs must not stay on the page when its update fails.
for (const failure of ["htmx:responseError", "htmx:sendError"]) {
  document.addEventListener(failure, (event) => {
    if (event.detail.target.id === "trial") event.detail.target.textContent = "That did not work. Reload the page.";
  });
}

// Once the session has run out, a page that was left open shows no patient.
const idleSeconds = Number(document.body.dataset.idleSeconds);
if (idleSeconds) {
  setTimeout(() => {
    const link = Object.assign(document.createElement("a"), { href: location.pathname, textContent: "Open it again" });
    document.querySelector("main").replaceChildren("This page was closed after a while. ", link);
  }, idleSeconds * 1000);
}
