FROM python:3.14-slim

RUN useradd --create-home airflow
WORKDIR /opt/shardmill
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY dags dags
COPY plugins plugins
COPY include include
RUN pip install --no-cache-dir --no-deps -e .

USER airflow
WORKDIR /home/airflow
RUN mkdir -p airflow/logs
ENV AIRFLOW__CORE__DAGS_FOLDER=/opt/shardmill/dags
