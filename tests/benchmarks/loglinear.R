# Reads a table and fits it with lme4. Prints the fit's own seconds and the REML criterion.
suppressMessages(library(lme4))
words <- commandArgs(trailingOnly = TRUE)
table <- data.table::fread(words[1], colClasses = list(factor = c("ID", "SITE")))
seconds <- system.time(fit <- lmer(as.formula(words[2]), table))[["elapsed"]]
cat(sprintf("%.4f %.4f\n", seconds, REMLcrit(fit)))
