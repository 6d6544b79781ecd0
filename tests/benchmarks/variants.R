# Refits the model with each variant by lme4. Arguments: the levels, the genotypes (a row for each variant).
suppressMessages({library(lme4); library(data.table); library(jsonlite)})
files <- commandArgs(trailingOnly = TRUE)
levels <- fread(files[1])
genotypes <- fread(files[2])
place <- match(levels$ID, names(genotypes)[-1])
calls <- as.matrix(genotypes[, -1])
levels[, `:=`(y = log(DV), dose = log(DOSE / 300), ID = factor(ID))]
# The quickest settings that leave the estimates as they are: no check of derivatives, and a start at the null's optimum.
control <- lmerControl(calc.derivs = FALSE)
null <- lmer(y ~ dose + SMOKER + MALE + (1 | ID), levels, REML = FALSE)
began <- proc.time()[["elapsed"]]
results <- lapply(seq_len(nrow(calls)), function(row) {
  copies <- calls[row, ]
  copies[is.na(copies)] <- mean(copies, na.rm = TRUE)
  levels$g <- copies[place]
  fit <- lmer(y ~ dose + SMOKER + MALE + g + (1 | ID), levels, REML = FALSE, control = control, start = getME(null, "theta"))
  list(
    effect = fixef(fit)[["g"]], se = sqrt(vcov(fit, correlation = FALSE)["g", "g"]),
    statistic = deviance(null) - deviance(fit),
    patient_variance = VarCorr(fit)$ID[1], residual_variance = sigma(fit)^2
  )
})
seconds <- proc.time()[["elapsed"]] - began
cat(toJSON(list(seconds = seconds, version = format(packageVersion("lme4")), results = results), auto_unbox = TRUE, digits = NA))
