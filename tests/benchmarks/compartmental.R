# Times one FOCE-I fit by nlmixr2, with standard errors. Usage: Rscript compartmental.R CASE DATA.csv OPTIMISER FORM
suppressMessages(library(nlmixr2est))
arguments <- commandArgs(trailingOnly = TRUE)
rxode2::setRxThreads(parallel::detectCores())

one <- c("d/dt(central) <- -cl / v * central")
oral <- c("d/dt(depot) <- -ka * depot", "d/dt(central) <- ka * depot - cl / v * central")
second <- function(equations) c(
  head(equations, -1), paste(tail(equations, 1), "- q / v * central + q / vp * peripheral"),
  "d/dt(peripheral) <- q / v * central - q / vp * peripheral"
)
cases <- list(
  "phenobarbital" = list(
    start = "tcl <- log(0.008); tv <- log(1.5); apgar <- c(-0.99, 0.001); ecl ~ 0.1; ev ~ 0.1; p <- 0.2",
    parameters = "cl <- exp(tcl + ecl) * WT; v <- exp(tv + ev) * WT * (1 + apgar * (APGR < 5))",
    equations = one, error = "prop(p)"
  ),
  "theophylline" = list(
    start = "tka <- log(2); tv <- log(40); tcl <- log(4); eka + ecl + ev ~ c(0.3, 0.02, 0.2, 0.02, 0.05, 0.1)
             a <- 0.3; p <- 0.15",
    parameters = "ka <- exp(tka + eka); cl <- exp(tcl + ecl); v <- exp(tv + ev)",
    equations = oral, error = "add(a) + prop(p)"
  ),
  "oral-two-compartments" = list(
    start = "tcl <- log(5); tv <- log(50); tq <- log(3); tvp <- log(40); tka <- log(1.2)
             ecl ~ 0.15; ev ~ 0.15; eq ~ 0.15; evp ~ 0.15; eka ~ 0.15; p <- 0.3",
    parameters = "cl <- exp(tcl + ecl); v <- exp(tv + ev); q <- exp(tq + eq); vp <- exp(tvp + evp); ka <- exp(tka + eka)",
    equations = second(oral), error = "prop(p)"
  ),
  "vancomycin" = list(
    start = "tcl <- log(4); tv <- log(50); tvp <- log(30); renal <- 0.6; ecl ~ 0.1; ev ~ 0.1; evp ~ 0.1
             a <- 1.5; p <- 0.15",
    parameters = "cl <- exp(tcl + ecl) * (CRCL / 120)^renal; v <- exp(tv + ev) * WT / 70; q <- 6.5; vp <- exp(tvp + evp)",
    equations = second(one), error = "add(a) + prop(p)"
  )
)
case <- cases[[arguments[1]]]
kinetics <- if (arguments[4] == "closed") "cp <- linCmt()" else c(case$equations, "cp <- central / v")
lines <- c("function() { ini({", case$start, "}); model({", case$parameters, kinetics, paste("cp ~", case$error), "}) }")
model <- suppressMessages(rxode2::rxode2(eval(parse(text = lines, keep.source = FALSE))))
data <- read.csv(arguments[2])

fit <- function(data, ...) {
  control <- foceiControl(print = 0, calcTables = FALSE, compress = FALSE, outerOpt = arguments[3], ...)
  suppressWarnings(suppressMessages(nlmixr2(model, data, "focei", control)))
}
# Two short fits compile the model and fill every cache before the clock starts.
few <- data[data$ID %in% head(unique(data$ID), 20), ]
for (round in 1:2) invisible(fit(few, maxOuterIterations = 0, covMethod = ""))
cat("\ncompiled\n")
flush(stdout())
seconds <- system.time(result <- fit(data, covMethod = "s"))[["elapsed"]]
cat("\nresult", seconds, result$objf + sum(data$EVID == 0) * log(2 * pi), "\n")
