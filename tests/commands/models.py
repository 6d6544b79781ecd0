LOGLINEAR = """
family = "loglinear"
safeguards = false
terms = { dose = "log(DOSE)" }
fixed = { intercept = 0.5, dose = 1.0 }
random.patient.variances = { intercept = 0.16 }
residual = { log = 0.25 }
"""
COMPARTMENTAL = """
family = "compartmental"
safeguards = false
fixed = { cl = { value = 5.0, lower = 0 }, v = { value = 50.0, lower = 0 } }
parameters = { CL = "cl", V = "v" }
random.patient.variances = { CL = 0.09 }
residual = { proportional = 0.1 }
"""
