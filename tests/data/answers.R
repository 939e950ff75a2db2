# Writes answers.csv, R survey's estimates for survey.csv. Run it in this folder.
suppressMessages(library(survey))
s <- read.csv("survey.csv")
population <- c(`(Intercept)` = 18000, sexM = 8800, income = 1.7e8)
rows <- list()
add <- function(case, statistic, variable, result, domain = "", design_effect = NA) {
  rows[[length(rows) + 1]] <<- data.frame(case, statistic, variable, domain,
    estimate = as.numeric(coef(result)), se = as.numeric(SE(result)), design_effect = as.numeric(design_effect))
}
usual <- function(case, design, ...) {
  fit <- calibrate(design, ~ sex + income, population, epsilon = 1e-13, ...)
  add(case, "total", "spending", svytotal(~spending, fit))
  add(case, "mean", "spending", svymean(~spending, fit))
  add(case, "ratio", "spending/income", svyratio(~spending, ~income, fit))
  add(case, "proportion", c("tenure=own", "tenure=rent"), svymean(~tenure, fit))
  add(case, "mean", "spending", svyby(~spending, ~tenure, fit, svymean), c("own", "rent"))
  invisible(fit)
}
clustered <- svydesign(~psu, strata = ~stratum, fpc = ~psus, weights = ~d, data = s, nest = TRUE)
fit <- usual("clustered", clustered, calfun = "raking")
add("clustered", "quantile_0.25", "spending", svyquantile(~spending, fit, 0.25, qrule = "math"))
add("clustered", "distribution_8000", "spending", svymean(~ as.numeric(spending <= 8000), fit))
mean <- svymean(~age, fit, deff = TRUE)
add("clustered", "mean", "age", mean, design_effect = deff(mean))
usual("logit", clustered, calfun = "logit", bounds = c(0.5, 2))
usual("scaled", clustered, calfun = "linear", variance = 1 / s$q)
usual("households", svydesign(~hid, strata = ~stratum, weights = ~d, data = s), calfun = "raking", aggregate.stage = 1)
usual("jackknife", as.svrepdesign(clustered, "JKn", mse = TRUE, compress = FALSE), calfun = "raking", compress = FALSE)
for (rule in c("certainty", "adjust", "average")) {
  options(survey.lonely.psu = rule)
  usual(rule, svydesign(~psu, strata = ~lone, weights = ~d, data = s, nest = TRUE), calfun = "raking")
}
write.csv(do.call(rbind, rows), "answers.csv", row.names = FALSE, na = "")
